//! The service that puts a guard in front of another.

use std::fmt;
use std::marker::PhantomData;
use std::task::{Context, Poll};

use tower_service::Service;

use super::future::Start;
use super::mode::Handles;
use super::{AsResponses, ResponseFuture};
use crate::{Admission, Guard, Handle};

/// A service behind a [`Guard`]. Each layer has a name for it, such as `RateLimit<S>`.
pub struct Guarded<G, S, M = AsResponses> {
    handle: Handle<G>,
    inner: S,
    mode: PhantomData<M>,
}

impl<G, S, M> Guarded<G, S, M> {
    /// Puts the handle's layer in front of `inner`.
    #[inline]
    pub fn new(handle: Handle<G>, inner: S) -> Self {
        Self { handle, inner, mode: PhantomData }
    }

    /// The inner service.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }
}

impl<G, S: Clone, M> Guarded<G, S, M> {
    /// Takes the inner service along with whatever its `poll_ready` reserved.
    fn take_readied(&mut self) -> S {
        let idle = self.inner.clone();
        std::mem::replace(&mut self.inner, idle)
    }
}

impl<G, S, M, Req> Service<Req> for Guarded<G, S, M>
where
    G: Guard,
    S: Service<Req> + Clone,
    M: Handles<Req, S::Response, S::Error, G::Permit>,
{
    type Response = M::Response;
    type Error = M::Error;
    type Future = ResponseFuture<G, S, M, Req, S::Future>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), M::Error>> {
        self.inner.poll_ready(cx).map_err(M::fail)
    }

    #[inline]
    fn call(&mut self, mut request: Req) -> Self::Future {
        let mut admission = self.handle.screen(M::head(&request));
        self.handle.account(&mut admission);
        let reporter = self.handle.reporter();
        let start = match &mut admission {
            Admission::Admit(permit) => Start::of::<M, _, _, _, _>(&mut request, permit, reporter),
            Admission::Pass => Start::default(),
            Admission::Wait(_) | Admission::Refuse(_) => {
                let readied = self.take_readied();
                return ResponseFuture::after(admission, &self.handle, readied, request);
            }
        };
        let future = self.inner.call(request);
        let permit = match admission {
            Admission::Admit(permit) if start.carries_permit => Some(permit),
            _ => None,
        };
        ResponseFuture::running(future, permit, start, reporter)
    }
}

impl<G, S: Clone, M> Clone for Guarded<G, S, M> {
    #[inline]
    fn clone(&self) -> Self {
        Self::new(self.handle.clone(), self.inner.clone())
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
