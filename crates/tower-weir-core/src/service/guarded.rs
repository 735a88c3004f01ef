//! The service that puts a guard in front of another service.

use std::fmt;
use std::task::{Context, Poll};

use tower_service::Service;

use super::future::Start;
use super::{AsResponses, Mode, ResponseFuture};
use crate::{Guard, Handle, RequestHead};

/// A service behind a [`Guard`], in one of the [modes](Mode).
///
/// A layer's own service, such as `RateLimit<S>`, wraps one. `.errors()` and `.http_errors()` give
/// one directly.
pub struct Guarded<G, S, M = AsResponses> {
    handle: Handle<G>,
    inner: S,
    mode: M,
    /// Which of the layer's services this is. Clones keep it.
    number: u64,
}

impl<G, S, M> Guarded<G, S, M> {
    /// Puts the handle's guard in front of `inner`.
    #[inline]
    pub fn new(handle: Handle<G>, inner: S, mode: M) -> Self {
        let number = handle.mounts().number_a_service();
        Self { handle, inner, mode, number }
    }

    /// A reference to the inner service.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }

    /// A mutable reference to the inner service.
    pub fn get_mut(&mut self) -> &mut S {
        &mut self.inner
    }

    /// The inner service.
    pub fn into_inner(self) -> S {
        self.inner
    }
}

impl<G: Guard, S, M> Guarded<G, S, M> {
    /// Asks the guard with the request taken apart, for a user's closure that needs its `Parts`.
    // Out of line, so that the usual call does not copy the request too.
    #[inline(never)]
    fn call_with_parts<Req>(&mut self, request: Req) -> ResponseFuture<G, S, M, Req, S::Future>
    where
        S: Service<Req> + Clone,
        M: Mode<Req, S::Response, S::Error, G::Permit>,
    {
        let mount = self.handle.mounts().mount_of(self.number);
        let (request, admission) = M::with_parts(request, |parts| {
            self.handle.decide(RequestHead { mount, ..parts.into() })
        });
        ResponseFuture::new(admission, &self.handle, self.mode.clone(), &mut self.inner, request)
    }
}

impl<G, S, M, Req> Service<Req> for Guarded<G, S, M>
where
    G: Guard,
    S: Service<Req> + Clone,
    M: Mode<Req, S::Response, S::Error, G::Permit>,
{
    type Response = M::Response;
    type Error = M::Error;
    type Future = ResponseFuture<G, S, M, Req, S::Future>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), M::Error>> {
        self.inner.poll_ready(cx).map_err(M::wrap_error)
    }

    #[inline]
    fn call(&mut self, mut request: Req) -> Self::Future {
        if self.handle.needs_parts() {
            return self.call_with_parts(request);
        }
        let mut head = M::head(&request);
        head.mount = self.handle.mounts().mount_of(self.number);
        let mut admission = self.handle.ask(head);
        self.handle.record(&mut admission, || M::head(&request));
        // The steps of `ResponseFuture::new`, in place: passing it the request would copy that.
        let (handle, mode) = (&self.handle, self.mode.clone());
        let Some(start) =
            Start::of::<M, _, _, _, _>(&mut admission, &mut request, handle.reporter())
        else {
            return ResponseFuture::hold_back(admission, handle, mode, &mut self.inner, request);
        };
        let future = self.inner.call(request);
        ResponseFuture::running(future, admission, start, handle, mode)
    }
}

impl<G, S: Clone, M: Clone> Clone for Guarded<G, S, M> {
    #[inline]
    fn clone(&self) -> Self {
        Self {
            handle: self.handle.clone(),
            inner: self.inner.clone(),
            mode: self.mode.clone(),
            number: self.number,
        }
    }
}

impl<G, S: fmt::Debug, M> fmt::Debug for Guarded<G, S, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guarded").field("by", &self.handle).field("inner", &self.inner).finish()
    }
}

#[cfg(feature = "tonic")]
impl<G, S: tonic::server::NamedService, M> tonic::server::NamedService for Guarded<G, S, M> {
    const NAME: &'static str = S::NAME;
}
