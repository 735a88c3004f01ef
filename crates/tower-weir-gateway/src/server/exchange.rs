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
use http::{HeaderValue, Method, Request, Response, StatusCode, Version};
use http_body::Body;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use pin_project_lite::pin_project;
use tower::{Service, ServiceExt};
use tower_weir_core::key::PeerAddr;

use super::Shared;
use super::activity::{Activity, Busy};
use super::outgoing::{InFlight, Outgoing};
use super::socket::Socket;
use super::upload::Upload;
use crate::extensions::Secure;
use crate::upstream::AffinitySlot;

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

/// The requests of one connection.
pub(super) struct Exchanges<S> {
    app: RefCell<S>,
    pub(super) peer: SocketAddr,
    affinity: AffinitySlot,
    activity: Arc<Activity>,
    shared: Arc<Shared>,
}

impl<S> Exchanges<S> {
    pub(super) fn new(app: S, peer: SocketAddr, socket: &Socket, shared: &Arc<Shared>) -> Self {
        Self {
            app: app.into(),
            peer,
            affinity: AffinitySlot::default(),
            activity: socket.activity.clone(),
            shared: shared.clone(),
        }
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
        self.affinity.attach(&mut head);
        let body = if body.is_end_stream() {
            axum::body::Body::empty()
        } else {
            let busy = Busy::new(&self.activity);
            axum::body::Body::new(Upload::new(&head, body, busy, self.shared.limits.stall_timeout))
        };
        let in_flight = Some(InFlight {
            busy: Busy::new(&self.activity),
            log_line: self.shared.access_log.as_ref().map(|log| log.begin(&mut head, self.peer)),
            is_http2: head.version == Version::HTTP_2,
        });
        let is_head = head.method == Method::HEAD;
        let request = Request::from_parts(head, body);
        let app = &mut *self.app.borrow_mut();
        let response = match app.poll_ready(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(())) => Either::Left(app.call(request).err_into()),
            Poll::Ready(Err(error)) => {
                Either::Right(Box::pin(std::future::ready(Err(error.into()))) as _)
            }
            Poll::Pending => {
                // The one that was polled may hold a place in a queue, so it goes with the request.
                let clone = app.clone();
                let polled = std::mem::replace(app, clone);
                Either::Right(Box::pin(polled.oneshot(request).err_into()) as _)
            }
        };
        Exchange { response, in_flight, is_head }
    }
}

/// A call that was made at once, or one that waits for the service to be ready.
type Call<S> = Either<
    ErrInto<<S as Service<Request<axum::body::Body>>>::Future, BoxError>,
    BoxFuture<'static, Result<Response<<S as App>::Body>, BoxError>>,
>;

pin_project! {
    pub(super) struct Exchange<S: App> {
        #[pin]
        response: Call<S>,
        in_flight: Option<InFlight>,
        is_head: bool,
    }
}

impl<S: App> Future for Exchange<S> {
    type Output = Result<Response<Outgoing<S::Body>>, BoxError>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let mut response = ready!(this.response.poll(cx))?;
        let mut in_flight = this.in_flight.take();
        let status = response.status();
        if let Some(InFlight { busy, log_line, is_http2 }) = &mut in_flight {
            let activity = busy.activity();
            if status == StatusCode::SWITCHING_PROTOCOLS {
                activity.is_http1.store(false, Relaxed);
            } else if !*is_http2 && !activity.may_keep_alive() {
                response.headers_mut().append(CONNECTION, HeaderValue::from_static("close"));
            }
            if let Some(line) = log_line {
                line.answered(&response);
            }
        }
        if status == StatusCode::NO_CONTENT {
            // It may not have a length, and HTTP/2 clients reset the stream if it does.
            response.headers_mut().remove(CONTENT_LENGTH);
        } else if *this.is_head
            && let Some(length @ 1..) = response.body().size_hint().exact()
        {
            response.headers_mut().entry(CONTENT_LENGTH).or_insert(length.into());
        }
        Poll::Ready(Ok(response.map(|body| match status {
            StatusCode::SWITCHING_PROTOCOLS => {
                tokio::spawn(outlast_tunnel(body, in_flight));
                Outgoing::new(None, None)
            }
            // On HTTP/2, hyper would send a body even where none is allowed.
            StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED => Outgoing::new(None, in_flight),
            _ => Outgoing::new((!*this.is_head).then_some(body), in_flight),
        })))
    }
}

/// hyper would drop the body of a 101, but it holds the request's slots until the tunnel closes.
async fn outlast_tunnel(body: impl Body<Data = Bytes>, _in_flight: Option<InFlight>) {
    let mut body = pin!(body);
    while let Some(Ok(_)) = body.frame().await {}
}
