//! All the layers that a client needs, as one.

mod attempt;
mod builder;
mod hosts;

use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use http_body_util::combinators::UnsyncBoxBody;
use tower_layer::Layer;
use tower_service::Service;
use tower_weir_breaker::{CircuitBreak, CircuitBreakerHandle, CircuitBreakerLayer};
use tower_weir_concurrency::{Concurrency, ConcurrencyLayer};
use tower_weir_core::AnyHandle;
use tower_weir_rate::{RateLimit, RateLimitLayer};

use self::attempt::{Attempt, AttemptRules};
pub use self::builder::ClientBuilder;
use crate::{CallFuture, Retry, RetryHandle, RetryLayer, Throttle, ThrottleHandle, ThrottleLayer};

/// Makes a client a good citizen: a deadline, retries, a throttle, a circuit breaker and a timeout
/// for each try, with their state kept for each host.
///
/// It is a tower layer, for a tonic `Channel` or a hyper client. With the feature `reqwest` it is
/// also a `reqwest_middleware::Middleware`. Its clones share their state.
///
/// ```
/// # use std::time::Duration;
/// # use tower_weir_client::ClientLayer;
/// let with_defaults = ClientLayer::new();
///
/// let tuned = ClientLayer::builder()
///     .timeout(Duration::from_secs(5))
///     .propagate_to(["*.svc.cluster.local"])
///     .concurrency(32)
///     .retry(|retry| retry.tries(5))
///     .build()?;
/// # Ok::<(), tower_weir_core::BuildError>(())
/// ```
#[derive(Clone, Debug)]
pub struct ClientLayer {
    pub(crate) retry: RetryLayer,
    throttle: ThrottleLayer,
    rate_limit: RateLimitLayer,
    concurrency: ConcurrencyLayer,
    breaker: CircuitBreakerLayer,
    pub(crate) attempt: Arc<AttemptRules>,
}

/// The services that each try passes.
type EachTry<S> = Throttle<RateLimit<Concurrency<CircuitBreak<Attempt<S>>>>>;

impl ClientLayer {
    /// A client layer with the default settings.
    pub fn new() -> Self {
        Self::builder().build().expect("the default settings are valid")
    }

    /// A builder, for timeouts, limits of your own and the rest.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::new()
    }

    /// The handle of the retries.
    pub fn retry_handle(&self) -> RetryHandle {
        self.retry.handle()
    }

    /// The handle of the throttle.
    pub fn throttle_handle(&self) -> ThrottleHandle {
        self.throttle.handle()
    }

    /// The handle of the breakers.
    pub fn breaker_handle(&self) -> CircuitBreakerHandle {
        self.breaker.handle()
    }

    pub(crate) fn each_try<S>(&self, inner: S) -> EachTry<S> {
        let attempt = Attempt { rules: self.attempt.clone(), inner };
        (&self.throttle, &self.rate_limit, &self.concurrency, &self.breaker).layer(attempt)
    }
}

impl Default for ClientLayer {
    fn default() -> Self {
        Self::new()
    }
}

/// The handle of the retries, through which a monitor also watches the other parts.
impl From<&ClientLayer> for AnyHandle {
    fn from(layer: &ClientLayer) -> Self {
        let own_limits = [Self::from(&layer.rate_limit), Self::from(&layer.concurrency)];
        let own_limits = own_limits.into_iter().filter(|limit| limit.reporter().is_enabled());
        let others = [Self::from(&layer.throttle), Self::from(&layer.breaker)];
        Self::from(&layer.retry).with_companions(others.into_iter().chain(own_limits))
    }
}

impl<S> Layer<S> for ClientLayer {
    type Service = ClientService<S>;

    fn layer(&self, inner: S) -> ClientService<S> {
        ClientService(self.retry.layer(self.each_try(inner)))
    }
}

/// A service behind a [`ClientLayer`].
#[derive(Clone, Debug)]
pub struct ClientService<S>(Retry<EachTry<S>>);

/// The body of a [`ClientService`]'s response. `E` is the error type of the inner service's body.
pub type ClientBody<E> = UnsyncBoxBody<Bytes, E>;

impl<S, B, R> Service<Request<B>> for ClientService<S>
where
    S: Service<Request<B>, Response = Response<R>> + Clone + Send + 'static,
    S::Error: Send + 'static,
    S::Future: Send,
    B: Body + Send + 'static,
    R: Body<Data = Bytes> + Send + 'static,
{
    type Response = Response<ClientBody<R::Error>>;
    type Error = S::Error;
    type Future = CallFuture<Result<Self::Response, S::Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Service::<Request<B>>::poll_ready(self.0.inner_mut(), cx)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let mut call = self.0.start(request);
        CallFuture(Box::pin(async move { Ok(call.run().await?.map(UnsyncBoxBody::new)) }))
    }
}
