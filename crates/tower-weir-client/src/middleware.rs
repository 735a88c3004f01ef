//! The layers as reqwest-middleware's `Middleware`.
//!
//! The rest of the middleware chain is made a tower service, so the layers run just as they do
//! around any other client.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http::{Extensions, Uri};
use http_body::Body as HttpBody;
use parking_lot::Mutex;
use reqwest::{Body, Request, Response, ResponseBuilderExt, Url, redirect};
use reqwest_middleware::{Error, Middleware, Next, Result};
use tower_layer::Layer;
use tower_service::Service;
use tower_weir_core::Deadline;
use tower_weir_core::deadline::least;

use crate::retry::{Call, Cause, Redirected};
use crate::{BoxError, ClientLayer, RetryLayer, ThrottleLayer};

/// Implements `Middleware` by `$call`, which sends an `http` request to the rest of the chain.
macro_rules! middleware {
    ($layer:ty, |$this:ident, $rest:ident, $request:ident| $call:expr) => {
        #[async_trait::async_trait]
        impl Middleware for $layer {
            async fn handle(
                &self,
                mut request: Request,
                extensions: &mut Extensions,
                next: Next<'_>,
            ) -> Result<Response> {
                let Some($request) = take_http_request(&mut request, extensions) else {
                    // reqwest has its own error for such a URL.
                    return next.run(request, extensions).await;
                };
                let shared = Shared { template: request, extensions: Mutex::new(extensions) };
                let ($this, $rest) = (self, Rest { next, shared: &shared });
                let response = $call.await.map_err(|failed: Failed| failed.error)?;
                Ok(into_reqwest(response, shared.template.url()))
            }
        }
    };
}

middleware!(ClientLayer, |layer, rest, request| Call::new(
    layer.retry.0.clone(),
    layer.each_try(rest),
    request
)
.run());
middleware!(RetryLayer, |layer, rest, request| Call::new(layer.0.clone(), rest, request).run());
middleware!(ThrottleLayer, |layer, rest, request| layer.layer(rest).call(request));

impl ClientLayer {
    /// A policy for `reqwest::ClientBuilder::redirect` that keeps the deadline and the priority
    /// among the hosts of [`propagate_to`](crate::ClientBuilder::propagate_to).
    ///
    /// reqwest follows redirects beneath all middleware, with those fields still on. This policy
    /// returns the 3xx response instead when a listed host redirects to one that is not listed, and
    /// is otherwise reqwest's default.
    pub fn redirect_policy(&self) -> redirect::Policy {
        let rules = self.attempt.clone();
        redirect::Policy::custom(move |attempt| {
            let is_listed = |url: &Url| rules.propagate_to.contains(url.host_str());
            if attempt.previous().first().is_some_and(is_listed) && !is_listed(attempt.url()) {
                return attempt.stop();
            }
            redirect::Policy::default().redirect(attempt)
        })
    }
}

/// Moves the headers and the body into an `http` request. What is left is a template for each try.
fn take_http_request(
    request: &mut Request,
    extensions: &Extensions,
) -> Option<http::Request<Body>> {
    let uri: Uri = request.url().as_str().parse().ok()?;
    let mut taken = http::Request::new(request.body_mut().take().unwrap_or_default());
    *taken.method_mut() = request.method().clone();
    *taken.uri_mut() = uri;
    *taken.version_mut() = request.version();
    *taken.headers_mut() = std::mem::take(request.headers_mut());
    *taken.extensions_mut() = extensions.clone();
    // reqwest starts this timeout again for each try, but its user meant it for the whole call.
    let of_timeout = request.timeout().copied().map(Deadline::after);
    if let Some(deadline) = least(of_timeout, extensions.get().copied()) {
        taken.extensions_mut().insert(deadline);
    }
    Some(taken)
}

/// A response extension: the URL that answered, where a redirect has changed it.
#[derive(Clone)]
struct FinalUrl(Url);

fn into_reqwest<B>(response: http::Response<B>, url: &Url) -> Response
where
    B: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + Sync + 'static,
{
    let (mut head, body) = response.into_parts();
    let url = head.extensions.remove().map_or_else(|| url.clone(), |FinalUrl(url)| url);
    // reqwest takes a response's URL from a private extension, which only its builder method sets.
    let mut with_url = http::Response::builder().url(url);
    head.extensions.extend(with_url.extensions_mut().map(std::mem::take).unwrap_or_default());
    http::Response::from_parts(head, Body::wrap(body)).into()
}

/// What all the tries of a call share.
struct Shared<'a> {
    template: Request,
    /// Each try gets a copy, as two may run at once, and writes it back when it ends.
    extensions: Mutex<&'a mut Extensions>,
}

/// The middleware after ours, and the client.
#[derive(Clone)]
struct Rest<'a, 'e> {
    next: Next<'a>,
    shared: &'a Shared<'e>,
}

/// The error of [`Rest`].
pub(crate) struct Failed {
    error: Error,
    pub(crate) cause: Cause,
}

impl<'a> Service<http::Request<Body>> for Rest<'a, '_> {
    type Response = http::Response<Body>;
    type Error = Failed;
    type Future =
        Pin<Box<dyn Future<Output = std::result::Result<Self::Response, Failed>> + Send + 'a>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<std::result::Result<(), Failed>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let Self { next, shared } = self.clone();
        let (head, mut body) = request.into_parts();
        let mut request = shared.template.try_clone().expect("the template has no body");
        *request.headers_mut() = head.headers;
        let unsent = (!head.method.is_idempotent()).then(|| watch_until_sent(&mut body)).flatten();
        *request.body_mut() = Some(body).filter(|body| unsent.is_some() || !body.is_end_stream());

        Box::pin(async move {
            let mut extensions = shared.extensions.lock().clone();
            let mut was_sent = false;
            let mut running = next.run(request, &mut extensions);
            let result = poll_fn(|cx| {
                let polled = running.as_mut().poll(cx);
                was_sent |=
                    polled.is_pending() && unsent.as_ref().is_some_and(|it| it.strong_count() == 0);
                polled
            })
            .await;
            drop(running);
            **shared.extensions.lock() = extensions;
            match result {
                Ok(response) => Ok(into_http(response, shared.template.url())),
                Err(error) => Err(Failed { cause: cause_of(&error, was_sent), error }),
            }
        })
    }
}

fn into_http(response: Response, requested: &Url) -> http::Response<Body> {
    let final_url = Some(response.url()).filter(|&url| url != requested).cloned();
    let mut response = http::Response::from(response);
    if let Some(url) = final_url {
        if Some(url.as_str()) != requested.as_str().split('#').next() {
            response.extensions_mut().insert(Redirected);
        }
        response.extensions_mut().insert(FinalUrl(url));
    }
    response
}

fn cause_of(error: &Error, was_sent: bool) -> Cause {
    let cause = match error {
        Error::Reqwest(error) => Cause::of_chain(error),
        Error::Middleware(error) => Cause::of_chain(error.as_ref()),
    };
    if was_sent && cause != Cause::Invalid { Cause::Broken } else { cause }
}

/// Gives a reference that dies when reqwest has no more use for a body of plain bytes.
///
/// If a `POST` runs and is answered with a redirect to a host that is down, reqwest's error is just
/// that of a `POST` that never left. But in the second case reqwest holds the body to the end, and
/// in the first it lets go of it while the call is still pending.
fn watch_until_sent(body: &mut Body) -> Option<Weak<Bytes>> {
    struct Owner(Arc<Bytes>);

    impl AsRef<[u8]> for Owner {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }

    body.as_bytes()?;
    let bytes = Arc::new(take_bytes(body));
    let watcher = Arc::downgrade(&bytes);
    *body = Bytes::from_owner(Owner(bytes)).into();
    Some(watcher)
}

/// Empties a body of plain bytes without copying them. Such a body gives them all at once.
pub(crate) fn take_bytes(body: &mut Body) -> Bytes {
    match Pin::new(body).poll_frame(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
        _ => Bytes::new(),
    }
}
