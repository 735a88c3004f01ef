//! What answers in place of a refusal.

use std::any::Any;
use std::fmt;
use std::future::{poll_fn, ready};
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use http::header::CACHE_CONTROL;
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response};
use http_body::Body;
use http_body_util::{BodyExt, Limited};
use tower_service::Service;

use crate::service::BufferedBody;
use crate::{Refusal, grpc};

/// A fallback service's body is read whole, so that its errors need not become the app's.
const MAX_BODY_SIZE: usize = 16 << 20;

type BoxError = Box<dyn std::error::Error + Send + Sync>;
type Attempt = Pin<Box<dyn Future<Output = Option<Response<BufferedBody>>> + Send>>;
/// The body is an `Option` of the request's own body type.
type Answerer = dyn Fn(Parts, &mut dyn Any, &Refusal) -> Attempt + Send + Sync;

/// What a layer answers in place of a refusal. The [`Refusal`] is in the answer's extensions.
///
/// A write that was refused must not look as if it had worked. So a 2xx from
/// [`response`](Self::response) or [`from_fn`](Self::from_fn) answers only `GET` and `HEAD`, unless
/// [`methods`](Self::methods) says otherwise. Every 2xx gets `Cache-Control: no-store`, unless it
/// sets that header itself. A gRPC call takes only an answer with a gRPC content type.
///
/// ```
/// # use tower_weir_core::Fallback;
/// use http::{Method, Response};
///
/// let no_results = Fallback::response(Response::new("[]"));
/// let also_for_searches = no_results.methods([Method::GET, Method::POST]);
///
/// let explain = Fallback::from_fn(|request, refusal| {
///     let text = format!("{} is resting: {refusal}", request.uri.path());
///     Response::builder().status(503).body(text).unwrap()
/// });
/// ```
#[derive(Clone)]
pub struct Fallback {
    answer: Arc<Answerer>,
    methods: Option<Arc<[Method]>>,
    /// Whether it gets the request's body, and so can really carry out a write.
    can_write: bool,
}

impl Fallback {
    /// The same response each time.
    pub fn response(response: Response<impl Into<Bytes>>) -> Self {
        let response = response.map(Into::<Bytes>::into);
        Self::from_fn(move |_, _| response.clone())
    }

    /// A response made from the request and the refusal.
    pub fn from_fn<B: Into<Bytes>>(
        answer: impl Fn(&Parts, &Refusal) -> Response<B> + Send + Sync + 'static,
    ) -> Self {
        let fallback = Self::new(move |request, _, refusal| {
            let response = answer(&request, refusal).map(|body| BufferedBody::new(body.into()));
            Box::pin(ready(Some(response)))
        });
        Self { can_write: false, ..fallback }
    }

    /// Another service, which finds the [`Refusal`] in the request's extensions.
    ///
    /// It gets the request's body if it takes the same body type as the guarded service, and an
    /// empty one otherwise. If it fails, or its body is over 16 MiB, the refusal stands. An axum
    /// `Router` gets no other extension but the connect info.
    pub fn service<S, B, R>(service: S) -> Self
    where
        S: Service<Request<B>, Response = Response<R>> + Clone + Send + Sync + 'static,
        S::Future: Send,
        B: Default + Send + 'static,
        R: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
    {
        Self::new(move |mut head, body, refusal| {
            #[cfg(feature = "axum")]
            if (&service as &dyn Any).is::<axum::Router>() {
                forget_routing(&mut head);
            }
            head.extensions.insert(refusal.clone());
            let body = body.downcast_mut::<Option<B>>().and_then(Option::take).unwrap_or_default();
            let mut service = service.clone();
            Box::pin(async move {
                poll_fn(|cx| service.poll_ready(cx)).await.ok()?;
                let response = service.call(Request::from_parts(head, body)).await.ok()?;
                let (head, body) = response.into_parts();
                let body = Limited::new(body, MAX_BODY_SIZE).collect().await.ok()?;
                let trailers = body.trailers().cloned().map(Box::new);
                Some(Response::from_parts(head, BufferedBody { data: body.to_bytes(), trailers }))
            })
        })
    }

    /// Answers only these methods; the rest get the refusal. `GET` covers `HEAD`.
    #[must_use]
    pub fn methods(self, methods: impl IntoIterator<Item = Method>) -> Self {
        Self { methods: Some(methods.into_iter().collect()), ..self }
    }

    fn new(
        answer: impl Fn(Parts, &mut dyn Any, &Refusal) -> Attempt + Send + Sync + 'static,
    ) -> Self {
        Self { answer: Arc::new(answer), methods: None, can_write: true }
    }

    /// Starts to answer, unless the request's method is left out.
    pub(crate) fn attempt<B: 'static>(
        &self,
        request: Request<B>,
        refusal: &Refusal,
    ) -> Option<impl Future<Output = Option<Response<BufferedBody>>> + use<B>> {
        let (head, body) = request.into_parts();
        let is_read = matches!(head.method, Method::GET | Method::HEAD);
        let covers = |listed: &Method| *listed == head.method || (listed == Method::GET && is_read);
        if self.methods.as_ref().is_some_and(|methods| !methods.iter().any(covers)) {
            return None;
        }
        let may_succeed = is_read || self.can_write || self.methods.is_some();
        let attempt = (self.answer)(head, &mut Some(body), refusal);
        Some(async move {
            let mut response = attempt.await?;
            // A gRPC answer is always a 200, whatever its own status says.
            if response.status().is_success() && grpc::flavor(response.headers()).is_none() {
                if !may_succeed {
                    return None;
                }
                // Otherwise a cache would go on serving the stand-in after the service is back.
                let no_store = HeaderValue::from_static("no-store");
                response.headers_mut().entry(CACHE_CONTROL).or_insert(no_store);
            }
            Some(response)
        })
    }
}

/// Clears the extensions. A second router would otherwise add its path parameters to the first
/// one's, and their type is private, so they cannot be removed alone.
#[cfg(feature = "axum")]
fn forget_routing(head: &mut Parts) {
    let peer = std::mem::take(&mut head.extensions).remove();
    if let Some(peer) = peer {
        head.extensions.insert::<axum::extract::ConnectInfo<std::net::SocketAddr>>(peer);
    }
}

impl<B: Into<Bytes>> From<Response<B>> for Fallback {
    fn from(response: Response<B>) -> Self {
        Self::response(response)
    }
}

impl fmt::Debug for Fallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fallback").field("methods", &self.methods).finish_non_exhaustive()
    }
}
