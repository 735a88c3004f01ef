//! A request's body: recorded for another try if it is small, and watched to tell a slow or broken
//! client from an upstream that is at fault.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use tokio::time::Instant;

use crate::body::BadUpload;
use crate::headers;

const MAX_RECORDED: usize = 64 << 10;

/// One try's view of the body.
pub(crate) type Reader = tower_weir_client::Reader<ClientBody>;

#[derive(Clone)]
pub(crate) struct RequestBody(tower_weir_client::Replay<ClientBody>);

/// Tells who is holding the request up.
#[derive(Clone, Copy, Default)]
pub(crate) struct Progress {
    pub(crate) awaits_client: bool,
    pub(crate) last_read: Option<Instant>,
}

impl RequestBody {
    /// The body and its first reader.
    pub(crate) fn new(body: axum::body::Body) -> (Self, Reader) {
        let client = ClientBody { body, progress: Progress::default(), failure: None };
        let (replay, reader) = tower_weir_client::Replay::new(client, MAX_RECORDED);
        (Self(replay), reader)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn is_replayable(&self) -> bool {
        self.0.is_replayable()
    }

    /// Whether a try is still sending the body.
    pub(crate) fn has_reader(&self) -> bool {
        self.0.has_reader()
    }

    /// The body from its start, unless too much of it has gone by. Earlier readers are cut off.
    pub(crate) fn reader(&self) -> Option<Reader> {
        let reader = self.0.reader()?;
        self.0.inspect(|client| client.progress.awaits_client = false);
        Some(reader)
    }

    pub(crate) fn progress(&self) -> Progress {
        self.0.inspect(|client| client.progress).unwrap_or_default()
    }

    /// The client's fault, if its body has failed.
    pub(crate) fn failure(&self) -> Option<BadUpload> {
        self.0.inspect(|client| client.failure)?
    }
}

/// The body as it comes from the client, with how far it has come and how it has failed.
pub(crate) struct ClientBody {
    body: axum::body::Body,
    progress: Progress,
    failure: Option<BadUpload>,
}

impl Body for ClientBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        self.progress.awaits_client = true;
        let mut frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        self.progress = Progress { awaits_client: false, last_read: Some(Instant::now()) };
        match &mut frame {
            Some(Ok(frame)) => {
                if let Some(trailers) = frame.trailers_mut() {
                    headers::clean_trailers(trailers);
                }
            }
            Some(Err(error)) => self.failure = Some(BadUpload::of(error)),
            None => {}
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
