//! The service that puts a guard in front of another service.

use std::fmt;
use std::num::NonZeroU64;
use std::task::{Context, Poll};

use http::request::Parts;
use tower_service::Service;

use super::{AsResponses, Mode, ResponseFuture};
use crate::{Admission, Guard, Handle, RequestHead};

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
    /// Kept out of `call`, so that the guard is inlined there only once.
    #[inline(never)]
    fn ask_with_parts(&self, parts: &Parts, mount: Option<NonZeroU64>) -> Admission<G::Permit> {
        self.handle.ask(RequestHead { mount, ..parts.into() })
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
        let mount = self.handle.mounts().mount_of(self.number);
        let mut admission;
        if self.handle.needs_parts() {
            (request, admission) =
                M::with_parts(request, |parts| self.ask_with_parts(parts, mount));
        } else {
            admission = self.handle.ask(RequestHead { mount, ..M::head(&request) });
        }
        self.handle.record(&mut admission, || M::head(&request));
        ResponseFuture::new(admission, &self.handle, self.mode.clone(), &mut self.inner, request)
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
