//! HTTP/2 to an upstream, on connections that requests share.
//!
//! This uses `h2` and not hyper's client, which cannot hold a reset back or make a round trip
//! without a ping. See [`driver`].

mod body;
mod driver;

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use http::header::{CONTENT_LENGTH, HOST};
use http::request::Parts;
use http::uri::{Authority, Scheme};
use http::{Request, Response, Uri};
use http_body::Body;
use parking_lot::Mutex;
use thread_local::ThreadLocal;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::{Instant, timeout};
use tower_weir_config::Protocol;

use self::body::{Download, upload};
use self::driver::{Cancelled, MAX_STREAMS};
use super::dial::Dialer;
use super::endpoint::MAX_IDLE;
use super::{Failure, Target};
use crate::ResponseBody;
use crate::body::BadUpload;
use crate::request_body::Reader;

#[derive(Default)]
pub(super) struct Pool(ThreadLocal<Local>);

#[derive(Default)]
struct Local {
    connections: Mutex<Vec<Pooled>>,
    /// Held while connecting, so that a burst of requests shares one new connection.
    connecting: tokio::sync::Mutex<()>,
}

struct Pooled {
    connection: Arc<Connection>,
    last_used: Instant,
}

/// Each stream holds one reference to it, and the pool another.
pub(crate) struct Connection {
    sender: SendRequest<Bytes>,
    cancellations: UnboundedSender<Cancelled>,
}

impl Pool {
    /// A connection with room for a stream. Long streams must not make other calls queue.
    pub(super) async fn get(&self, dialer: &Dialer) -> io::Result<Arc<Connection>> {
        let local = self.0.get_or_default();
        if let Some(connection) = local.find() {
            return Ok(connection);
        }
        let connecting = async {
            let _alone = local.connecting.lock().await;
            if let Some(connection) = local.find() {
                return Ok(connection);
            }
            let connection = Connection::open(dialer).await?;
            let pooled = Pooled { connection: connection.clone(), last_used: Instant::now() };
            local.connections.lock().push(pooled);
            Ok(connection)
        };
        timeout(dialer.settings.connect_timeout, connecting).await?
    }

    /// Gives a connection no more requests. Its streams go on to their end.
    pub(super) fn retire(&self, connection: &Arc<Connection>) {
        let mut connections = self.0.get_or_default().connections.lock();
        connections.retain(|kept| !Arc::ptr_eq(&kept.connection, connection));
    }

    pub(super) fn sweep(&self) {
        for local in &self.0 {
            local.connections.lock().retain(|pooled| {
                let is_wanted = pooled.streams() > 0 || pooled.last_used.elapsed() < MAX_IDLE;
                is_wanted && pooled.connection.takes_requests()
            });
        }
    }
}

impl Local {
    fn find(&self) -> Option<Arc<Connection>> {
        let mut connections = self.connections.lock();
        let pooled = connections.iter_mut().find(|pooled| {
            let max_streams = pooled.connection.sender.current_max_send_streams();
            pooled.streams() < max_streams.clamp(1, MAX_STREAMS)
                && pooled.connection.takes_requests()
        })?;
        pooled.last_used = Instant::now();
        Some(pooled.connection.clone())
    }
}

impl Pooled {
    fn streams(&self) -> usize {
        Arc::strong_count(&self.connection) - 1
    }
}

impl Connection {
    pub(super) async fn open(dialer: &Dialer) -> io::Result<Arc<Self>> {
        let opening = async { driver::start(dialer.dial(Protocol::Http2).await?).await };
        timeout(dialer.settings.connect_timeout, opening).await?.map(Arc::new)
    }

    /// False once it has closed, or has had a GOAWAY.
    fn takes_requests(&self) -> bool {
        let readiness = self.sender.clone().poll_ready(&mut Context::from_waker(Waker::noop()));
        !matches!(readiness, Poll::Ready(Err(_)))
    }

    pub(super) async fn send(
        self: &Arc<Self>,
        scheme: Scheme,
        head: &Parts,
        target: Target<'_>,
        body: Reader,
    ) -> Result<Response<ResponseBody>, Failure> {
        let request = request(scheme, head, &target, &body).map_err(Failure::broken)?;
        let has_body = !body.is_end_stream();
        let opened = self.sender.clone().send_request(request, !has_body);
        let (response, stream) = opened.map_err(|_| Failure::Declined)?;
        let mut unanswered = Unanswered { connection: self, response: Some(response) };
        let mut uploading = has_body.then(|| Box::pin(upload(stream, body)));
        let response = poll_fn(|cx| {
            if let Some(Poll::Ready(uploaded)) = uploading.as_mut().map(|it| it.as_mut().poll(cx)) {
                uploading = None;
                uploaded.map_err(|_| Failure::Upload(BadUpload::Incomplete))?;
            }
            unanswered.poll(cx)
        })
        .await?;
        Ok(Download::wrap(response, uploading, self.clone()))
    }
}

fn request(
    scheme: Scheme,
    head: &Parts,
    target: &Target<'_>,
    body: &Reader,
) -> http::Result<Request<()>> {
    let authority = Authority::try_from(target.host.as_bytes())?;
    let uri = Uri::builder().scheme(scheme).authority(authority);
    let mut request = Request::new(());
    *request.uri_mut() = uri.path_and_query(target.pieces().concat()).build()?;
    *request.method_mut() = head.method.clone();
    *request.headers_mut() = head.headers.clone();
    request.headers_mut().remove(HOST);
    if let Some(length @ 1..) = body.size_hint().exact() {
        request.headers_mut().insert(CONTENT_LENGTH, length.into());
    }
    Ok(request)
}

/// A stream that waits for its response head. If it is dropped, the driver resets it when that is
/// safe.
struct Unanswered<'a> {
    connection: &'a Arc<Connection>,
    response: Option<ResponseFuture>,
}

impl Unanswered<'_> {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<Response<h2::RecvStream>, Failure>> {
        let Some(response) = &mut self.response else { return Poll::Pending };
        let result = ready!(Pin::new(response).poll(cx));
        self.response = None;
        Poll::Ready(result.map_err(Failure::of_stream))
    }
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        if let Some(response) = self.response.take() {
            _ = self.connection.cancellations.send((response, self.connection.clone()));
        }
    }
}
