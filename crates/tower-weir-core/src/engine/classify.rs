//! Telling the layers outside what a result means.
//!
//! A layer cannot look into a result of unknown type: the `'static` bound that downcasting needs
//! would stop services that fail with a `BoxError` from compiling inside `tokio::spawn`. So whatever
//! knows the type leaves the outcome on the thread as it returns, within the same poll.

use std::cell::Cell;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;

use crate::guard::settle;
use crate::{Outcome, Permit};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Told {
    /// The error is a refusal. Every layer that it passes through may hear this.
    Refused,
    /// A classifier's verdict, which is for the layer just outside it.
    Judged(Outcome),
}

thread_local! {
    /// Each layer clears it before it polls its inner future.
    pub(super) static TOLD: Cell<Option<Told>> = const { Cell::new(None) };
}

/// `failed` says whether the result is an error.
pub(super) fn settle_as_told(permit: &mut Option<impl Permit>, failed: bool) {
    let outcome = match TOLD.take() {
        Some(Told::Judged(outcome)) => outcome,
        Some(Told::Refused) if failed => {
            TOLD.set(Some(Told::Refused));
            Outcome::Neither
        }
        _ if failed => Outcome::Failure,
        _ => Outcome::Success,
    };
    settle(permit, outcome);
}

/// The inner half of [`ErrorsLayer::classify`](crate::ErrorsLayer::classify).
#[derive(Clone, Debug)]
pub struct ClassifyLayer<C>(pub(crate) C);

impl<C: Clone, S> Layer<S> for ClassifyLayer<C> {
    type Service = Classify<C, S>;

    fn layer(&self, inner: S) -> Self::Service {
        Classify { classify: self.0.clone(), inner }
    }
}

/// A service behind a [`ClassifyLayer`].
#[derive(Clone, Debug)]
pub struct Classify<C, S> {
    classify: C,
    inner: S,
}

impl<C, S, Req> Service<Req> for Classify<C, S>
where
    C: Fn(&Result<S::Response, S::Error>) -> Outcome + Clone,
    S: Service<Req>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = ClassifyFuture<C, S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        ClassifyFuture { classify: self.classify.clone(), future: self.inner.call(request) }
    }
}

pin_project! {
    /// The future of a [`Classify`] service.
    #[derive(Debug)]
    pub struct ClassifyFuture<C, F> {
        classify: C,
        #[pin]
        future: F,
    }
}

impl<C, F, T, E> Future for ClassifyFuture<C, F>
where
    C: Fn(&Result<T, E>) -> Outcome,
    F: Future<Output = Result<T, E>>,
{
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let result = ready!(this.future.poll(cx));
        if result.is_ok() || TOLD.get() != Some(Told::Refused) {
            TOLD.set(Some(Told::Judged((this.classify)(&result))));
        }
        Poll::Ready(result)
    }
}
