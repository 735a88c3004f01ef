//! `buffer_body`: reading an upload before its request takes a slot or an upstream.

use std::pin::Pin;
use std::task::{Context, Poll};

use axum::body::Body;
use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::BodyExt;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::body::BadUpload;

/// What all buffered uploads may hold together. Past it, uploads stream as if there were no buffer.
pub(super) const MAX_TOTAL: usize = 256 << 20;

/// One permit for each byte. Like the memory that it stands for, it is the process's.
static BUDGET: Semaphore = Semaphore::const_new(MAX_TOTAL);

/// Bytes that count against the budget until the last reference to them is dropped.
#[derive(Default)]
struct Buffer {
    bytes: Vec<u8>,
    charged: Option<SemaphorePermit<'static>>,
}

impl Buffer {
    /// Appends the data in any case, and says whether the budget covers it.
    fn push(&mut self, data: &[u8]) -> bool {
        self.bytes.extend_from_slice(data);
        let length = data.len().try_into().unwrap_or(u32::MAX);
        let Ok(permit) = BUDGET.try_acquire_many(length) else { return false };
        match &mut self.charged {
            Some(charged) => charged.merge(permit),
            None => self.charged = Some(permit),
        }
        true
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Reads to the end of the body or to `limit`, and returns a body that gives all of it again.
pub(super) async fn read_ahead(mut body: Body, limit: usize) -> Result<Body, BadUpload> {
    let mut buffer = Buffer::default();
    let mut trailers = None;
    let rest = loop {
        if buffer.bytes.len() >= limit && !body.is_end_stream() {
            break body;
        }
        let Some(frame) = body.frame().await else { break Body::empty() };
        match frame.map_err(|error| BadUpload::of(&error))?.into_data() {
            Ok(data) if buffer.push(&data) => {}
            Ok(_) => {
                tracing::debug!("the buffers for uploads are full, so this one streams");
                break body;
            }
            Err(frame) => trailers = frame.into_trailers().ok(),
        }
    };
    Ok(Body::new(Resumed { start: Bytes::from_owner(buffer), rest, trailers }))
}

struct Resumed {
    start: Bytes,
    rest: Body,
    trailers: Option<HeaderMap>,
}

impl http_body::Body for Resumed {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        if !self.start.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.start)))));
        }
        match self.trailers.take() {
            Some(trailers) => Poll::Ready(Some(Ok(Frame::trailers(trailers)))),
            None => Pin::new(&mut self.rest).poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.start.is_empty() && self.trailers.is_none() && self.rest.is_end_stream()
    }

    /// A chunked upload that was read whole gets a length, which WSGI servers need.
    fn size_hint(&self) -> SizeHint {
        let rest = self.rest.size_hint().exact().filter(|_| self.trailers.is_none());
        rest.map(|rest| SizeHint::with_exact(rest + self.start.len() as u64)).unwrap_or_default()
    }
}
