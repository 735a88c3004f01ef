//! A layer of any kind, and its permit.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::request::Parts;
use tower_weir_breaker::{CircuitBreakerGuard, CircuitBreakerLayer};
use tower_weir_concurrency::{ConcurrencyGuard, ConcurrencyLayer};
use tower_weir_core::{AnyHandle, Guard, Handle, RefusalResponse, Reporter, Wait};
use tower_weir_rate::{BandwidthGuard, BandwidthLayer, RateLimitGuard, RateLimitLayer};
use tower_weir_shed::{LoadShedGuard, LoadShedLayer};

/// A layer as one rule of a policy. Each of the five layers converts into it.
#[derive(Clone, Debug)]
pub struct Rule(pub(crate) AnyRule);

/// A guard that a policy can drive.
pub(crate) trait Kind: Guard + Sized {
    /// The name of its table.
    const TABLE: &str;
    const STAGE: Stage;

    fn rule(handle: Handle<Self>) -> AnyRule;
    fn handle(rule: &AnyRule) -> Option<&Handle<Self>>;
    fn permit(permit: Self::Permit) -> AnyPermit;
}

macro_rules! kinds {
    ($($variant:ident $table:literal $layer:ident $guard:ident,)*) => {
        #[derive(Clone, Debug)]
        pub(crate) enum AnyRule { $($variant(Handle<$guard>),)* }

        pub(crate) enum AnyPermit { $($variant(<$guard as Guard>::Permit),)* }

        /// The order in which a request meets the kinds.
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum Stage { $($variant,)* }

        impl AnyRule {
            pub(crate) fn stage(&self) -> Stage {
                match self { $(Self::$variant(_) => Stage::$variant,)* }
            }
        }

        $(
            impl Kind for $guard {
                const TABLE: &str = $table;
                const STAGE: Stage = Stage::$variant;

                fn rule(handle: Handle<Self>) -> AnyRule {
                    AnyRule::$variant(handle)
                }

                fn handle(rule: &AnyRule) -> Option<&Handle<Self>> {
                    if let AnyRule::$variant(handle) = rule { Some(handle) } else { None }
                }

                #[inline(always)]
                fn permit(permit: Self::Permit) -> AnyPermit {
                    AnyPermit::$variant(permit)
                }
            }

            impl From<$layer> for Rule {
                fn from(layer: $layer) -> Self {
                    Self(AnyRule::$variant(Handle::clone(&layer.handle())))
                }
            }
        )*

        /// Runs `$body` on what is inside an `AnyRule` or an `AnyPermit`.
        macro_rules! dispatch {
            ($any:ident, $value:expr, |$inner:ident| $body:expr) => {
                match $value { $($any::$variant($inner) => $body,)* }
            };
        }
        pub(crate) use dispatch;
    };
}

// Our own waits come before the shedder, so that they stay out of what it measures.
kinds! {
    Rate "rate_limit" RateLimitLayer RateLimitGuard,
    Bandwidth "bandwidth" BandwidthLayer BandwidthGuard,
    Concurrency "concurrency" ConcurrencyLayer ConcurrencyGuard,
    Shed "load_shed" LoadShedLayer LoadShedGuard,
    Breaker "circuit_breaker" CircuitBreakerLayer CircuitBreakerGuard,
}

impl AnyRule {
    pub(crate) fn any_handle(&self) -> AnyHandle {
        dispatch!(AnyRule, self, |handle| handle.clone().into())
    }

    pub(crate) fn reporter(&self) -> &Arc<Reporter> {
        dispatch!(AnyRule, self, |handle| handle.reporter())
    }
}

/// A rule's answer still to come. `None` is an admission that needs no permit.
pub(crate) type RuleWait = Pin<Box<dyn Wait<Permit = Option<AnyPermit>>>>;

/// Has the rule count the answer of its own wait.
pub(crate) fn conclusion<G: Kind>(
    handle: &Handle<G>,
    wait: Pin<Box<dyn Wait<Permit = G::Permit>>>,
) -> RuleWait {
    Box::pin(Concluding { handle: handle.clone(), wait })
}

struct Concluding<G: Guard> {
    handle: Handle<G>,
    wait: Pin<Box<dyn Wait<Permit = G::Permit>>>,
}

impl<G: Kind> Wait for Concluding<G> {
    type Permit = Option<AnyPermit>;

    fn poll_wait(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        request: &Parts,
    ) -> Poll<Result<Option<AnyPermit>, RefusalResponse>> {
        let answer = self.wait.as_mut().poll_wait(cx, request);
        answer.map(|answer| Ok(self.handle.finish_wait(answer)?.map(G::permit)))
    }
}
