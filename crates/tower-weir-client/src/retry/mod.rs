//! Trying a call again where that is safe, within a budget.

mod backoff;
mod budget;
mod builder;
mod call;
mod copies;
mod decision;
mod errors;
mod failure;
mod guard;
mod replay;

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use http::{Request, Response};
use http_body::Body;
use tower_layer::Layer;
use tower_service::Service;
use tower_weir_core::{AnyHandle, Handle};

pub use self::budget::Budget;
pub(crate) use self::builder::DEFAULT_MAX_BODY_SIZE;
pub use self::builder::RetryBuilder;
pub(crate) use self::call::{Call, write_time_left};
pub use self::decision::{FailedTry, NoRetry};
pub use self::guard::RetryGuard;
pub use self::replay::{Reader, Replay};
#[cfg(feature = "reqwest")]
pub(crate) use self::{errors::Cause, failure::Redirected};
use crate::DeadlineBody;

/// Tries a failed call again where that is safe, with backoff, within a budget and one deadline.
///
/// It retries what never left, what was refused before it ran, idempotent methods, requests with an
/// `Idempotency-Key`, and listed gRPC methods. It obeys `Retry-After` and gRPC's pushback.
///
/// ```
/// # use std::time::Duration;
/// # use tower_weir_client::RetryLayer;
/// let with_defaults = RetryLayer::new();
///
/// let tuned = RetryLayer::builder()
///     .timeout(Duration::from_secs(2))
///     .idempotent_grpc_methods(["shop.Stock/Check"])
///     .hedge_after(Duration::from_millis(50))
///     .build()?;
/// # Ok::<(), tower_weir_core::BuildError>(())
/// ```
#[derive(Clone, Debug)]
pub struct RetryLayer(pub(crate) Handle<RetryGuard>);

impl RetryLayer {
    /// Up to three tries of a call, with a budget for each host of one retry for five successes.
    pub fn new() -> Self {
        Self::builder().build().expect("the default settings are valid")
    }

    /// A builder, for a timeout, hedging and the rest.
    pub fn builder() -> RetryBuilder {
        RetryBuilder::new()
    }

    /// A handle that reads this layer's statistics.
    pub fn handle(&self) -> RetryHandle {
        self.0.clone().into()
    }
}

impl Default for RetryLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl From<&RetryLayer> for AnyHandle {
    fn from(layer: &RetryLayer) -> Self {
        layer.0.clone().into()
    }
}

tower_weir_core::__guard_handle!(
    /// Reads the statistics of a running [`RetryLayer`].
    ///
    /// Calls count as admitted, and retries and hedges as delayed. Retries that the budget denied,
    /// and calls that ran out of time, count as refused.
    RetryHandle,
    RetryGuard
);

impl<S> Layer<S> for RetryLayer {
    type Service = Retry<S>;

    fn layer(&self, inner: S) -> Retry<S> {
        Retry { layer: self.0.clone(), inner }
    }
}

/// A service behind a [`RetryLayer`].
#[derive(Clone, Debug)]
pub struct Retry<S> {
    layer: Handle<RetryGuard>,
    inner: S,
}

impl<S: Clone> Retry<S> {
    /// A call on the inner service, with whatever its `poll_ready` has reserved.
    #[inline]
    pub(crate) fn start<B, R>(&mut self, request: Request<B>) -> Call<S, B>
    where
        S: Service<Request<B>, Response = Response<R>, Error: 'static>,
        B: Body + 'static,
    {
        let idle = self.inner.clone();
        Call::new(self.layer.clone(), std::mem::replace(&mut self.inner, idle), request)
    }

    pub(crate) fn inner_mut(&mut self) -> &mut S {
        &mut self.inner
    }
}

impl<S, B, R> Service<Request<B>> for Retry<S>
where
    S: Service<Request<B>, Response = Response<R>> + Clone + Send + 'static,
    S::Error: Send + 'static,
    S::Future: Send,
    B: Body + Send + 'static,
    R: Send + 'static,
{
    type Response = Response<DeadlineBody<R>>;
    type Error = S::Error;
    type Future = CallFuture<Result<Self::Response, S::Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let mut call = self.start(request);
        CallFuture(Box::pin(async move { call.run().await }))
    }
}

/// The future of a call with all its tries.
#[must_use = "futures do nothing unless they are awaited"]
pub struct CallFuture<T>(pub(crate) Pin<Box<dyn Future<Output = T> + Send>>);

impl<T> Future for CallFuture<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        self.0.as_mut().poll(cx)
    }
}

impl<T> fmt::Debug for CallFuture<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CallFuture").finish_non_exhaustive()
    }
}
