//! A streamed request body that can be read again for another try, if it is small.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use parking_lot::{Mutex, MutexGuard};

use crate::BoxError;

/// Counted for each frame beside its bytes, which bounds a body that comes in tiny frames.
const FRAME_COST: usize = 128;

/// Records a body while its first [`Reader`] streams it, so that nothing waits for the recording.
pub struct Replay<B>(Option<Arc<Mutex<Recording<B>>>>);

struct Recording<B> {
    body: B,
    length: Option<u64>,
    has_begun: bool,
    has_ended: bool,
    frames: Vec<Bytes>,
    trailers: Option<HeaderMap>,
    /// How much more may be recorded. `None` once something was read and not recorded.
    room: Option<usize>,
    /// Readers of earlier generations belong to tries that were given up.
    generation: usize,
    /// Whether the latest generation's reader has yet to be dropped.
    has_reader: bool,
}

impl<B: Body> Replay<B> {
    /// Records up to `max_size` bytes of `body`. Also gives the first reader.
    pub fn new(body: B, max_size: usize) -> (Self, Reader<B>) {
        let recording = (!body.is_end_stream()).then(|| {
            Arc::new(Mutex::new(Recording {
                length: body.size_hint().exact(),
                body,
                has_begun: false,
                has_ended: false,
                frames: Vec::new(),
                trailers: None,
                room: Some(max_size.saturating_add(FRAME_COST)),
                generation: 0,
                has_reader: true,
            }))
        });
        (Self(recording.clone()), Reader { recording, ..Reader::default() })
    }

    /// Whether the request has no body.
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Whether all that has been read of the body was recorded.
    pub fn is_replayable(&self) -> bool {
        self.lock().is_none_or(|recording| recording.room.is_some())
    }

    /// Whether a try still holds its reader, which the next [`reader`](Self::reader) would cut off.
    pub fn has_reader(&self) -> bool {
        self.lock().is_some_and(|recording| recording.has_reader)
    }

    /// The body from its start, unless too much of it has gone by. Earlier readers are cut off.
    pub fn reader(&self) -> Option<Reader<B>> {
        let Some(mut recording) = self.lock() else { return Some(Reader::default()) };
        recording.room?;
        recording.generation += 1;
        recording.has_reader = true;
        Some(self.reader_of(recording.generation))
    }

    /// A reader that runs beside the present one. That needs the whole body to be recorded.
    pub(super) fn concurrent_reader(&self) -> Option<Reader<B>> {
        let Some(recording) = self.lock() else { return Some(Reader::default()) };
        let is_whole = recording.has_ended && recording.room.is_some();
        is_whole.then(|| self.reader_of(recording.generation))
    }

    /// Whether any reader has asked for any of the body.
    pub(super) fn has_begun(&self) -> bool {
        self.lock().is_some_and(|recording| recording.has_begun)
    }

    /// Looks at the body that is being recorded, if the request has one.
    pub fn inspect<T>(&self, look: impl FnOnce(&mut B) -> T) -> Option<T> {
        Some(look(&mut self.lock()?.body))
    }

    fn lock(&self) -> Option<MutexGuard<'_, Recording<B>>> {
        self.0.as_ref().map(|recording| recording.lock())
    }

    fn reader_of(&self, generation: usize) -> Reader<B> {
        Reader { recording: self.0.clone(), generation, frames_read: 0, bytes_read: 0 }
    }
}

type Polled = Poll<Option<Result<Frame<Bytes>, BoxError>>>;

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin> Recording<B> {
    /// The frame at `index`: from the recording, or else the next one from the body.
    fn poll_frame(&mut self, index: usize, cx: &mut Context<'_>) -> Polled {
        if let Some(data) = self.frames.get(index) {
            return Poll::Ready(Some(Ok(Frame::data(data.clone()))));
        }
        if self.has_ended {
            let trailers = self.trailers.clone().filter(|_| index == self.frames.len());
            return Poll::Ready(trailers.map(|trailers| Ok(Frame::trailers(trailers))));
        }
        self.has_begun = true;
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        match &frame {
            None => self.has_ended = true,
            Some(Ok(frame)) => self.record(frame),
            Some(Err(_)) => self.room = None,
        }
        Poll::Ready(frame).map_err(Into::into)
    }

    fn record(&mut self, frame: &Frame<Bytes>) {
        self.has_ended = frame.is_trailers() || self.body.is_end_stream();
        let size = frame.data_ref().map_or(0, |data| data.len() + FRAME_COST);
        self.room = self.room.and_then(|room| room.checked_sub(size));
        if self.room.is_none() {
            self.frames = Vec::new();
            return;
        }
        self.frames.extend(frame.data_ref().cloned());
        self.trailers = frame.trailers_ref().cloned();
    }
}

/// One try's view of a [`Replay`]. The default is an empty body.
pub struct Reader<B> {
    recording: Option<Arc<Mutex<Recording<B>>>>,
    generation: usize,
    frames_read: usize,
    bytes_read: u64,
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin> Body for Reader<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let this = self.get_mut();
        let Some(recording) = &this.recording else { return Poll::Ready(None) };
        let is_last_reader = Arc::strong_count(recording) == 1;
        let mut recording = recording.lock();
        // No try can follow, so a long stream need not keep what it has sent.
        if is_last_reader && this.frames_read >= recording.frames.len() && !recording.has_ended {
            recording.room = None;
        }
        if recording.generation != this.generation {
            return Poll::Ready(Some(Err("the request has gone to another try".into())));
        }
        let frame = ready!(recording.poll_frame(this.frames_read, cx)).transpose()?;
        this.frames_read += 1;
        this.bytes_read += frame.as_ref().and_then(Frame::data_ref).map_or(0, Bytes::len) as u64;
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.recording.as_ref().is_none_or(|recording| {
            let recording = recording.lock();
            let frames = recording.frames.len() + usize::from(recording.trailers.is_some());
            recording.generation == self.generation
                && recording.has_ended
                && self.frames_read >= frames
        })
    }

    fn size_hint(&self) -> SizeHint {
        let length = self.recording.as_ref().map_or(Some(0), |recording| recording.lock().length);
        let left = length.map(|length| length.saturating_sub(self.bytes_read));
        left.map(SizeHint::with_exact).unwrap_or_default()
    }
}

impl<B> Drop for Reader<B> {
    fn drop(&mut self) {
        let Some(recording) = &self.recording else { return };
        let mut recording = recording.lock();
        if recording.generation == self.generation {
            recording.has_reader = false;
        }
    }
}

impl<B> Clone for Replay<B> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<B> Default for Reader<B> {
    fn default() -> Self {
        Self { recording: None, generation: 0, frames_read: 0, bytes_read: 0 }
    }
}

impl<B> fmt::Debug for Replay<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replay").finish_non_exhaustive()
    }
}

impl<B> fmt::Debug for Reader<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("bytes_read", &self.bytes_read).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::{BodyExt, Full};

    use super::*;

    fn body() -> impl Body<Data = Bytes, Error: Into<BoxError>> + Unpin {
        let trailers = crate::fields::headers(&[("checksum", "7")]);
        Full::from("hello").with_trailers(std::future::ready(Some(Ok(trailers))))
    }

    async fn assert_whole(reader: impl Body<Error = BoxError>) {
        let read = reader.collect().await.unwrap();
        assert_eq!(read.trailers().unwrap()["checksum"], "7");
        assert_eq!(read.to_bytes(), "hello");
    }

    #[tokio::test]
    async fn a_later_reader_takes_over_midway_and_gets_the_trailers_too() {
        let (replay, mut first) = Replay::new(body(), 5);
        first.frame().await.unwrap().unwrap();
        assert!(replay.concurrent_reader().is_none());
        let second = replay.reader().unwrap();
        assert!(first.frame().await.unwrap().is_err());
        assert_whole(second).await;

        let third = replay.reader().unwrap();
        assert_whole(replay.concurrent_reader().unwrap()).await;
        assert_whole(third).await;
    }

    #[tokio::test]
    async fn nothing_is_kept_once_no_try_can_follow() {
        let (replay, mut reader) = Replay::new(body(), 5);
        drop(replay);
        reader.frame().await.unwrap().unwrap();
        assert!(reader.recording.as_ref().unwrap().lock().frames.is_empty());
        assert!(reader.frame().await.unwrap().unwrap().is_trailers());
    }

    #[tokio::test]
    async fn a_body_over_the_bound_is_read_whole_but_only_once() {
        let (replay, _unread) = Replay::new(body(), 4);
        assert_whole(replay.reader().unwrap()).await;
        assert!(replay.reader().is_none() && replay.concurrent_reader().is_none());
    }
}
