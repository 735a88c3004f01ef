//! The service that puts a guard in front of another.

use std::fmt;
use std::marker::PhantomData;
use std::task::{Context, Poll};

use tower_service::Service;

use super::mode::Handles;
use super::{AsResponses, ResponseFuture};
use crate::{Decision, Guard, Handle, Permit};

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
    fn call(&mut self, request: Req) -> Self::Future {
        let mut permit = match self.handle.screen(M::head(&request)) {
            Decision::Pass(Some(permit))
                if permit.is_spent() && !self.handle.reporter().measures_latency() =>
            {
                drop(permit);
                self.handle.reporter().admitted();
                None
            }
            Decision::Pass(permit) => permit,
            Decision::Wait(wait) => {
                return ResponseFuture::wait(
                    self.handle.clone(),
                    self.take_readied(),
                    request,
                    wait,
                );
            }
            Decision::Refuse(denial) => {
                drop(self.take_readied());
                return ResponseFuture::refuse(request, denial);
            }
        };
        let reporter = self.handle.reporter();
        if permit.is_some() {
            reporter.admitted();
        }
        ResponseFuture::start(reporter, &mut self.inner, request, &mut permit)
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
