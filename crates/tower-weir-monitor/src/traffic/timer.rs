//! Following one request to its status.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::{Response, StatusCode};
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use tower_weir_core::{Clock, Nanos, Refusal, grpc};

use super::layer::NewMethod;
use super::meter::{Ending, Meter};

/// Counts one request when it is dropped: as a client that left, unless it was told otherwise.
#[derive(Debug)]
pub struct Timer {
    meter: Arc<Meter>,
    pub(super) new_method: Option<Box<NewMethod>>,
    started: Nanos,
    /// The time to the response head, once that has come.
    latency: Option<Duration>,
    ending: Ending,
}

impl Timer {
    /// Starts to time a request.
    #[inline]
    pub fn start(meter: Arc<Meter>) -> Self {
        let started = Clock::system().now();
        Self { meter, new_method: None, started, latency: None, ending: Ending::CLIENT_LEFT }
    }

    /// Counts the request on this meter instead, as when its upstream has become known.
    #[inline]
    pub fn move_to(&mut self, meter: Arc<Meter>) {
        self.meter = meter;
    }

    /// Counts the request now or, if it is a gRPC call whose status is still to come, with that.
    #[inline]
    pub fn finish<B>(mut self, response: Response<B>) -> Response<MeteredBody<B>> {
        self.latency = Some(self.elapsed());
        let refusal = response.extensions().get::<Refusal>();
        let mut status = Some(response.status().as_u16());
        if response.status() == StatusCode::OK
            && let Some(flavor) = grpc::flavor(response.headers())
        {
            status = match (refusal, grpc::status(response.headers()), flavor) {
                (Some(refusal), ..) => Some(refusal.status().as_u16()),
                (None, Some(code), _) => Some(http_equivalent(code)),
                (None, None, grpc::Flavor::Native) => None,
                (None, None, grpc::Flavor::Web) => status,
            };
        }
        let timer = match status {
            Some(status) => {
                self.ending = Ending { status, is_refusal: refusal.is_some() };
                None
            }
            None => Some(Box::new(self)),
        };
        response.map(|body| MeteredBody { body, timer })
    }

    /// Counts a request that ended in an error and has no status.
    pub(super) fn fail(mut self) {
        self.ending = Ending::ERROR;
    }

    fn elapsed(&self) -> Duration {
        Duration::from_nanos(Clock::system().now().saturating_sub(self.started))
    }
}

impl Drop for Timer {
    #[inline]
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.ending = Ending::ERROR;
        }
        if let Some(meter) = self.new_method.take().and_then(|method| method.meter(self.ending)) {
            self.meter = meter;
        }
        self.meter.record(self.ending, self.latency.unwrap_or_else(|| self.elapsed()));
    }
}

/// The HTTP status that `google.rpc.Code` gives for each gRPC status.
fn http_equivalent(code: u8) -> u16 {
    const BY_CODE: [u16; 17] =
        [200, 499, 500, 400, 504, 404, 409, 403, 429, 400, 409, 400, 501, 500, 503, 500, 401];
    BY_CODE.get(usize::from(code)).copied().unwrap_or(Ending::ERROR.status)
}

pin_project! {
    /// The body of a response from [`Traffic`](crate::Traffic). It reads a gRPC call's status from
    /// the trailers.
    #[derive(Debug, Default)]
    pub struct MeteredBody<B> {
        #[pin]
        body: B,
        timer: Option<Box<Timer>>,
    }
}

impl<B: Body> Body for MeteredBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let this = self.project();
        let frame = ready!(this.body.poll_frame(cx));
        let is_data = matches!(&frame, Some(Ok(frame)) if frame.is_data());
        if let Some(mut timer) = this.timer.take_if(|_| !is_data) {
            let trailers = frame.iter().flatten().find_map(Frame::trailers_ref);
            let code = trailers.and_then(grpc::status).unwrap_or(grpc::code::UNKNOWN);
            timer.ending.status = http_equivalent(code);
        }
        Poll::Ready(frame)
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
