//! A request body that can be read again for another try, if it is small.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use axum::BoxError;
use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::body::BadUpload;
use crate::headers;

const MAX_KEPT: usize = 64 << 10;
/// Counted for each frame beside its bytes, which bounds a body that comes in tiny frames.
const FRAME_COST: usize = 128;

/// `None` for a request without a body.
#[derive(Clone)]
pub(crate) struct Replay(Option<Arc<Mutex<Source>>>);

struct Source {
    body: axum::body::Body,
    length: Option<u64>,
    has_ended: bool,
    kept: Vec<Bytes>,
    /// How much more may be kept. `None` once something was read and not kept.
    room: Option<usize>,
    /// The number of the one reader that may still read.
    reader: usize,
    progress: Progress,
    failed: Option<BadUpload>,
}

/// Tells who is holding the request up.
#[derive(Clone, Copy, Default)]
pub(crate) struct Progress {
    pub(crate) awaits_client: bool,
    pub(crate) last_read: Option<Instant>,
}

impl Replay {
    /// The body and its first reader.
    pub(crate) fn new(body: axum::body::Body) -> (Self, Reader) {
        let source = (!body.is_end_stream()).then(|| {
            Arc::new(Mutex::new(Source {
                length: body.size_hint().exact(),
                body,
                has_ended: false,
                kept: Vec::new(),
                room: Some(MAX_KEPT),
                reader: 0,
                progress: Progress::default(),
                failed: None,
            }))
        });
        (Self(source.clone()), Reader { source, ..Reader::default() })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// The body from its start, unless too much of it has gone by. Earlier readers are cut off.
    pub(crate) fn reader(&self) -> Option<Reader> {
        let Some(shared) = &self.0 else { return Some(Reader::default()) };
        let mut source = shared.lock();
        source.room?;
        source.reader += 1;
        source.progress.awaits_client = false;
        Some(Reader { source: Some(shared.clone()), number: source.reader, frames: 0, bytes: 0 })
    }

    pub(crate) fn progress(&self) -> Progress {
        self.0.as_ref().map(|source| source.lock().progress).unwrap_or_default()
    }

    /// The client's fault, if its body has failed.
    pub(crate) fn failure(&self) -> Option<BadUpload> {
        self.0.as_ref()?.lock().failed
    }
}

#[derive(Default)]
pub(crate) struct Reader {
    source: Option<Arc<Mutex<Source>>>,
    number: usize,
    frames: usize,
    bytes: u64,
}

impl Source {
    fn poll_fresh(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if self.has_ended {
            return Poll::Ready(None);
        }
        self.progress.awaits_client = true;
        let mut frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        self.progress = Progress { awaits_client: false, last_read: Some(Instant::now()) };
        match &mut frame {
            None => self.has_ended = true,
            Some(Ok(frame)) => {
                self.has_ended = frame.is_trailers() || self.body.is_end_stream();
                if let Some(trailers) = frame.trailers_mut() {
                    headers::clean_trailers(trailers);
                }
                let data = frame.data_ref();
                self.room = self.room.and_then(|room| room.checked_sub(data?.len() + FRAME_COST));
                match data.filter(|_| self.room.is_some()) {
                    Some(data) => self.kept.push(data.clone()),
                    None => self.kept = Vec::new(),
                }
            }
            Some(Err(error)) => (self.room, self.failed) = (None, Some(BadUpload::of(error))),
        }
        Poll::Ready(frame).map_err(Into::into)
    }
}

impl Body for Reader {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        let Some(source) = &this.source else { return Poll::Ready(None) };
        let mut source = source.lock();
        if source.reader != this.number {
            return Poll::Ready(Some(Err("the request has gone to another upstream".into())));
        }
        let frame = match source.kept.get(this.frames) {
            Some(data) => Some(Frame::data(data.clone())),
            None => ready!(source.poll_fresh(cx)).transpose()?,
        };
        this.frames += 1;
        this.bytes += frame.as_ref().and_then(Frame::data_ref).map_or(0, Bytes::len) as u64;
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.source.as_ref().is_none_or(|source| {
            let source = source.lock();
            source.reader == self.number && source.has_ended && self.frames >= source.kept.len()
        })
    }

    fn size_hint(&self) -> SizeHint {
        let length = self.source.as_ref().map_or(Some(0), |source| source.lock().length);
        length
            .map(|length| SizeHint::with_exact(length.saturating_sub(self.bytes)))
            .unwrap_or_default()
    }
}
