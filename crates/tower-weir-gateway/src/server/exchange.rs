//! One request and its response, between hyper and the tower service.

use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use axum::BoxError;
use bytes::Bytes;
use http::header::CONNECTION;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use pin_project_lite::pin_project;
use tower::util::Oneshot;
use tower::{Service, ServiceExt};
use tower_weir_core::key::PeerAddr;

use super::access_log::Entry;
use super::activity::{Activity, Busy};
use super::socket::Socket;
use super::upload::Upload;
use super::{Shared, http2};

/// What a [`Server`](crate::Server) can serve: any tower service from HTTP requests to responses.
pub trait App:
    Service<
        Request<axum::body::Body>,
        Response = Response<Self::Body>,
        Error: Into<BoxError>,
        Future: Send,
    > + Clone
    + Send
    + 'static
{
    /// The body of its responses.
    type Body: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static;
}

impl<S, B> App for S
where
    S: Service<Request<axum::body::Body>, Response = Response<B>> + Clone + Send + 'static,
    S::Error: Into<BoxError>,
    S::Future: Send,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Body = B;
}

/// A request extension: the client connected with TLS.
#[derive(Clone, Copy)]
pub(crate) struct Secure;

/// The requests of one connection.
#[derive(Clone)]
pub(super) struct Exchanges<S> {
    app: S,
    peer: SocketAddr,
    activity: Arc<Activity>,
    shared: Arc<Shared>,
}

impl<S> Exchanges<S> {
    pub(super) fn new(app: S, peer: SocketAddr, socket: &Socket, shared: &Arc<Shared>) -> Self {
        Self { app, peer, activity: socket.activity.clone(), shared: shared.clone() }
    }
}

impl<S: App> hyper::service::Service<Request<Incoming>> for Exchanges<S> {
    type Response = Response<Outgoing<S::Body>>;
    type Error = BoxError;
    type Future = Exchange<S>;

    fn call(&self, request: Request<Incoming>) -> Exchange<S> {
        let (mut head, body) = request.into_parts();
        head.extensions.insert(PeerAddr(self.peer));
        if self.shared.tls.is_some() {
            head.extensions.insert(Secure);
        }
        let body = if body.is_end_stream() {
            axum::body::Body::empty()
        } else {
            let (busy, limit) = (Busy::new(&self.activity), self.shared.limits.stall_timeout);
            axum::body::Body::new(Upload::new(&head, body, busy, limit))
        };
        let entry = self.shared.access_log.as_ref().map(|log| log.begin(&mut head, self.peer));
        Exchange {
            response: self.app.clone().oneshot(Request::from_parts(head, body)),
            record: Some(Record { busy: Busy::new(&self.activity), entry }),
        }
    }
}

/// Lasts from a request's head to the end of its response.
struct Record {
    busy: Busy,
    entry: Option<Box<Entry>>,
}

pin_project! {
    pub(super) struct Exchange<S: App> {
        #[pin]
        response: Oneshot<S, Request<axum::body::Body>>,
        record: Option<Record>,
    }
}

impl<S: App> Future for Exchange<S> {
    type Output = Result<Response<Outgoing<S::Body>>, BoxError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let mut response = ready!(this.response.poll(cx)).map_err(Into::into)?;
        let mut record = this.record.take();
        if let Some(Record { busy, entry }) = &mut record {
            if busy.activity().body_abandoned.load(Relaxed) {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            if let Some(entry) = entry {
                entry.answered(response.status(), response.extensions());
            }
        }
        let is_upgrade = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        Poll::Ready(Ok(response.map(|body| {
            if is_upgrade {
                tokio::spawn(outlast_tunnel(body, record.take()));
                return Outgoing { body: None, record };
            }
            Outgoing { body: Some(body), record }
        })))
    }
}

/// hyper would drop the body of a 101, but it holds the request's slots until the tunnel closes.
async fn outlast_tunnel(body: impl Body<Data = Bytes>, _record: Option<Record>) {
    let mut body = pin!(body);
    while let Some(Ok(_)) = body.frame().await {}
}

pin_project! {
    pub(super) struct Outgoing<B> {
        #[pin]
        body: Option<B>,
        record: Option<Record>,
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> Body for Outgoing<B> {
    type Data = Bytes;
    type Error = BoxError;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.project();
        let Some(body) = this.body.as_pin_mut() else { return Poll::Ready(None) };
        let polled = body.poll_frame(cx).map_err(Into::into);
        http2::note_body_poll(polled.is_ready());
        if let Some(Record { entry: Some(entry), .. }) = this.record
            && let Poll::Ready(Some(Ok(frame))) = &polled
        {
            entry.sent(frame.data_ref().map_or(0, Bytes::len));
        }
        polled
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(B::is_end_stream)
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map_or(SizeHint::with_exact(0), B::size_hint)
    }
}
