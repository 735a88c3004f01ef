//! CORS preflights, which a browser sends ahead of a page's calls and without their credentials.
//!
//! Two things keep them from using up a rate limit, without making `OPTIONS` a free way to flood:
//!
//! - A [key](crate::key::Key) counts preflights apart from other requests, and by client address
//!   if they lack its value.
//! - Each cross-origin call that is admitted earns its address one preflight that is not counted. So
//!   pages that share an address, or that have a larger plan, are not held to that one allowance.

use std::pin::Pin;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use http::Method;
use http::header::{ACCESS_CONTROL_REQUEST_METHOD, ORIGIN};
use http::request::Parts;

use crate::key::{KeyId, group_of, peer_ip};
use crate::upload::announces_body;
use crate::{Admission, RefusalResponse, RequestHead, Wait};

/// Addresses are hashed into this many counters. Those that collide share their credits.
const COUNTERS: usize = 4096;

impl RequestHead<'_> {
    /// Whether this is a CORS preflight, as the Fetch standard has browsers send them.
    #[inline]
    pub fn is_preflight(&self) -> bool {
        self.method == Method::OPTIONS
            && self.headers.contains_key(ORIGIN)
            && self.headers.contains_key(ACCESS_CONTROL_REQUEST_METHOD)
            && !announces_body(self.headers)
    }
}

/// The uncounted preflights that each address has earned, up to 255. Nothing is allocated or
/// looked up until the first preflight arrives.
#[derive(Default)]
pub(crate) struct PreflightCredits(OnceLock<Arc<[AtomicU8]>>);

impl PreflightCredits {
    /// Whether [`admit`](Self::admit) has anything to do for this request.
    #[inline]
    pub(crate) fn apply_to(&self, request: &RequestHead<'_>) -> bool {
        request.is_preflight() || (self.0.get().is_some() && request.headers.contains_key(ORIGIN))
    }

    /// Lets a preflight pass if it has a credit. Otherwise asks `guard`, and credits what it admits.
    #[inline(never)]
    pub(crate) fn admit<P: 'static>(
        &self,
        request: &RequestHead<'_>,
        guard: impl FnOnce() -> Admission<P>,
    ) -> Admission<P> {
        let counters = self.0.get_or_init(|| (0..COUNTERS).map(|_| AtomicU8::new(0)).collect());
        let index = KeyId::of(&peer_ip(request).map(group_of)).to_bits() as usize % COUNTERS;
        if request.is_preflight() {
            let spent = counters[index].fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1));
            return if spent.is_ok() { Admission::Pass } else { guard() };
        }
        match guard() {
            Admission::Admit(permit) => {
                earn(&counters[index]);
                Admission::Admit(permit)
            }
            Admission::Wait(wait) => {
                Admission::Wait(Box::pin(Earning { wait, counters: counters.clone(), index }))
            }
            other @ (Admission::Pass | Admission::Refuse(_)) => other,
        }
    }
}

fn earn(credits: &AtomicU8) {
    _ = credits.fetch_update(Relaxed, Relaxed, |credits| credits.checked_add(1));
}

/// A wait that earns a credit if it ends in an admission.
struct Earning<P> {
    wait: Pin<Box<dyn Wait<Permit = P>>>,
    counters: Arc<[AtomicU8]>,
    index: usize,
}

impl<P: 'static> Wait for Earning<P> {
    type Permit = P;

    fn poll_wait(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        request: &Parts,
    ) -> Poll<Result<P, RefusalResponse>> {
        let polled = self.wait.as_mut().poll_wait(cx, request);
        if let Poll::Ready(Ok(_)) = polled {
            earn(&self.counters[self.index]);
        }
        polled
    }
}
