//! One request and its response, between hyper and the tower service.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker, ready};

use axum::BoxError;
use bytes::Bytes;
use futures_util::future::{BoxFuture, Either, ErrInto, TryFutureExt};
use http::header::{CONNECTION, CONTENT_LENGTH};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use pin_project_lite::pin_project;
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
pub(super) struct Exchanges<S> {
    app: RefCell<S>,
    peer: SocketAddr,
    activity: Arc<Activity>,
    shared: Arc<Shared>,
}

impl<S> Exchanges<S> {
    pub(super) fn new(app: S, peer: SocketAddr, socket: &Socket, shared: &Arc<Shared>) -> Self {
        Self { app: app.into(), peer, activity: socket.activity.clone(), shared: shared.clone() }
    }
}

impl<S: App> hyper::service::Service<Request<Incoming>> for Exchanges<S> {
    type Response = Response<Outgoing<S::Body>>;
    type Error = BoxError;
    type Future = Exchange<S>;

    #[inline]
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
        let record = Some(Record { busy: Busy::new(&self.activity), entry });
        let (is_head, request) = (head.method == Method::HEAD, Request::from_parts(head, body));
        let app = &mut *self.app.borrow_mut();
        let response = match app.poll_ready(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(())) => Either::Left(app.call(request).err_into()),
            Poll::Ready(Err(error)) => {
                Either::Right(Box::pin(std::future::ready(Err(error.into()))) as _)
            }
            Poll::Pending => {
                let idle = app.clone();
                Either::Right(
                    Box::pin(std::mem::replace(app, idle).oneshot(request).err_into()) as _
                )
            }
        };
        Exchange { response, record, is_head }
    }
}

/// A call that was made at once, or one that waits for the service to be ready.
type Call<S> = Either<
    ErrInto<<S as Service<Request<axum::body::Body>>>::Future, BoxError>,
    BoxFuture<'static, Result<Response<<S as App>::Body>, BoxError>>,
>;

/// Lasts from a request's head to the end of its response.
struct Record {
    busy: Busy,
    entry: Option<Box<Entry>>,
}

pin_project! {
    pub(super) struct Exchange<S: App> {
        #[pin]
        response: Call<S>,
        record: Option<Record>,
        is_head: bool,
    }
}

impl<S: App> Future for Exchange<S> {
    type Output = Result<Response<Outgoing<S::Body>>, BoxError>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let mut response = ready!(this.response.poll(cx))?;
        let mut record = this.record.take();
        if let Some(Record { busy, entry }) = &mut record {
            if busy.activity().body_abandoned.load(Relaxed) {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            if let Some(entry) = entry {
                entry.answered(response.status(), response.extensions());
            }
        }
        let status = response.status();
        if *this.is_head
            && let Some(length @ 1..) = response.body().size_hint().exact()
        {
            response.headers_mut().entry(CONTENT_LENGTH).or_insert(length.into());
        }
        Poll::Ready(Ok(response.map(|body| match status {
            StatusCode::SWITCHING_PROTOCOLS => {
                tokio::spawn(outlast_tunnel(body, record));
                Outgoing { body: None, record: None }
            }
            // On HTTP/2, hyper would send a body even where none is allowed.
            StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED => Outgoing { body: None, record },
            _ => Outgoing { body: (!*this.is_head).then_some(body), record },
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
