//! The two bodies of an HTTP/2 stream.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use axum::BoxError;
use bytes::Bytes;
use h2::{Reason, RecvStream, SendStream};
use http::Response;
use http::header::CONTENT_LENGTH;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use tokio::task::AbortHandle;
use tower_weir_core::grpc;

use super::Connection;
use crate::body::BadUpload;
use crate::request_body::Reader;
use crate::upstream::Failure;
use crate::{ResponseBody, headers};

/// Sends the request's body. If the client's side of it fails, the stream is handed back to be reset.
pub(super) async fn upload(
    mut stream: SendStream<Bytes>,
    mut body: Reader,
) -> Result<(), SendStream<Bytes>> {
    // An error in sending means that the upstream has ended the stream, and its response says why.
    loop {
        let frame = tokio::select! {
            biased;
            frame = body.frame() => frame,
            _ = poll_fn(|cx| stream.poll_reset(cx)) => return Ok(()),
        };
        let Ok(frame) = frame.transpose() else { return Err(stream) };
        let (data, is_last) = match frame.map(Frame::into_data) {
            None => (Bytes::new(), true),
            Some(Ok(data)) => (data, body.is_end_stream()),
            Some(Err(trailers)) => {
                _ = stream.send_trailers(trailers.into_trailers().unwrap_or_default());
                return Ok(());
            }
        };
        // Servers take a run of empty frames for an attack, and close the shared connection.
        if data.is_empty() && !is_last {
            continue;
        }
        if stream.send_data(data, is_last).is_err() || is_last || !has_room(&mut stream).await {
            return Ok(());
        }
    }
}

/// Waits until flow control allows more. False if the stream has ended.
async fn has_room(stream: &mut SendStream<Bytes>) -> bool {
    stream.reserve_capacity(1);
    while stream.capacity() == 0 {
        let Some(Ok(_)) = poll_fn(|cx| stream.poll_capacity(cx)).await else { return false };
    }
    // The client may now be silent for hours, and the window is the whole connection's.
    stream.reserve_capacity(0);
    true
}

pub(super) struct Download {
    /// `None` once the body has ended.
    stream: Option<RecvStream>,
    remaining: Option<u64>,
    is_grpc: bool,
    /// The task that sends the rest of the request's body.
    uploader: Option<AbortHandle>,
    _connection: Arc<Connection>,
}

impl Download {
    pub(super) fn wrap(
        response: Response<RecvStream>,
        uploading: Option<impl Future<Output = Result<(), SendStream<Bytes>>> + Send + 'static>,
        connection: Arc<Connection>,
    ) -> Response<ResponseBody> {
        let (head, stream) = response.into_parts();
        if stream.is_end_stream() {
            return Response::from_parts(head, ResponseBody::default());
        }
        // In a task of its own, as a client may finish writing before it begins to read.
        let uploader = uploading.map(|uploading| {
            let task = tokio::spawn(async {
                if let Err(mut stream) = uploading.await {
                    stream.send_reset(Reason::CANCEL);
                }
            });
            task.abort_handle()
        });
        let length = head.headers.get(CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse().ok());
        let is_grpc = grpc::flavor(&head.headers) == Some(grpc::Flavor::Native);
        let download = Self {
            stream: Some(stream),
            remaining: length,
            is_grpc,
            uploader,
            _connection: connection,
        };
        Response::from_parts(head, ResponseBody::streamed(download))
    }

    fn poll_stream(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Frame<Bytes>>, h2::Error>> {
        let Some(stream) = &mut self.stream else { return Poll::Ready(Ok(None)) };
        if let Some(data) = ready!(stream.poll_data(cx)).transpose()? {
            _ = stream.flow_control().release_capacity(data.len());
            self.remaining = self.remaining.map(|left| left.saturating_sub(data.len() as u64));
            return Poll::Ready(Ok(Some(Frame::data(data))));
        }
        let mut trailers = ready!(stream.poll_trailers(cx))?;
        if let Some(trailers) = &mut trailers {
            headers::clean_trailers(trailers);
        }
        self.stream = None;
        Poll::Ready(Ok(trailers.map(Frame::trailers)))
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let failure = match ready!(self.poll_stream(cx)) {
            Ok(frame) => return Poll::Ready(frame.map(Ok)),
            // Our own reset, after the client's body failed.
            Err(error) if error.is_reset() && !error.is_remote() && !error.is_library() => {
                Failure::Upload(BadUpload::Incomplete)
            }
            Err(error) => Failure::of_stream(error),
        };
        tracing::debug!(%failure, "the response was cut short");
        self.stream = None;
        // A gRPC client would read any reset of ours as INTERNAL, and would not retry.
        Poll::Ready(Some(match self.is_grpc {
            true => Ok(Frame::trailers(failure.grpc_trailers())),
            false => Err(failure.to_string().into()),
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.stream.as_ref().is_none_or(RecvStream::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.remaining.map(SizeHint::with_exact).unwrap_or_default()
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        if let Some(uploader) = &self.uploader {
            uploader.abort();
        }
    }
}
