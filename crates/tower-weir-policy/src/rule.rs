//! The kinds of layer that a policy can hold. To add one, give it a line in `kinds!` here, and
//! implement `Table` for its table: the compiler then asks for the rest.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::request::Parts;
use tower_weir_breaker::{CircuitBreakerGuard, CircuitBreakerHandle, CircuitBreakerLayer};
use tower_weir_concurrency::{ConcurrencyGuard, ConcurrencyHandle, ConcurrencyLayer};
use tower_weir_core::{AnyHandle, Guard, Handle, HasHandle, RefusalResponse, Reporter, Wait};
use tower_weir_rate::{
    BandwidthGuard, BandwidthHandle, BandwidthLayer, RateLimitGuard, RateLimitHandle,
    RateLimitLayer,
};
use tower_weir_shed::{LoadShedGuard, LoadShedHandle, LoadShedLayer};

use crate::PolicyHandle;

/// A layer as one rule of a policy, for [`PolicyBuilder::rule`](crate::PolicyBuilder::rule). Each of
/// the five layers converts into it.
#[derive(Clone, Debug)]
pub struct Rule(pub(crate) AnyRule);

/// A guard that a policy can drive.
pub(crate) trait RuleKind: HasHandle {
    /// The name of its table.
    const TABLE: &str;

    fn rule(handle: Handle<Self>) -> AnyRule;
    fn handle(rule: &AnyRule) -> Option<&Handle<Self>>;
    fn permit(permit: Self::Permit) -> AnyPermit;
}

macro_rules! kinds {
    ($($variant:ident $table:ident $layer:ident $guard:ident $handle:ident,)*) => {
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
            impl RuleKind for $guard {
                const TABLE: &str = stringify!($table);

                fn rule(handle: Handle<Self>) -> AnyRule {
                    AnyRule::$variant(handle)
                }

                fn handle(rule: &AnyRule) -> Option<&Handle<Self>> {
                    if let AnyRule::$variant(handle) = rule { Some(handle) } else { None }
                }

                fn permit(permit: Self::Permit) -> AnyPermit {
                    AnyPermit::$variant(permit)
                }
            }

            impl PolicyHandle {
                #[doc = concat!("The `[[", stringify!($table), "]]` with this name.")]
                pub fn $table(&self, name: &str) -> Option<$handle> {
                    self.find::<$guard>(name)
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

// In the order in which a request meets them. The kinds that delay requests come before the
// shedder, so that their waits stay out of the latencies that it measures.
kinds! {
    Rate rate_limit RateLimitLayer RateLimitGuard RateLimitHandle,
    Bandwidth bandwidth BandwidthLayer BandwidthGuard BandwidthHandle,
    Concurrency concurrency ConcurrencyLayer ConcurrencyGuard ConcurrencyHandle,
    Shed load_shed LoadShedLayer LoadShedGuard LoadShedHandle,
    Breaker circuit_breaker CircuitBreakerLayer CircuitBreakerGuard CircuitBreakerHandle,
}

impl AnyRule {
    pub(crate) fn any_handle(&self) -> AnyHandle {
        dispatch!(AnyRule, self, |handle| handle.clone().into())
    }

    pub(crate) fn reporter(&self) -> &Arc<Reporter> {
        dispatch!(AnyRule, self, |handle| handle.reporter())
    }
}

/// A wait in a rule of any kind. It gives `None` for an admission that needs no permit.
pub(crate) type RuleWait = Pin<Box<dyn Wait<Permit = Option<AnyPermit>>>>;

/// Wraps a rule's wait so that the rule counts its result, as the rule's own service would.
pub(crate) fn counted_wait<G: RuleKind>(
    handle: &Handle<G>,
    wait: Pin<Box<dyn Wait<Permit = G::Permit>>>,
) -> RuleWait {
    Box::pin(CountedWait { handle: handle.clone(), wait })
}

struct CountedWait<G: Guard> {
    handle: Handle<G>,
    wait: Pin<Box<dyn Wait<Permit = G::Permit>>>,
}

impl<G: RuleKind> Wait for CountedWait<G> {
    type Permit = Option<AnyPermit>;

    fn poll_wait(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        request: &Parts,
    ) -> Poll<Result<Option<AnyPermit>, RefusalResponse>> {
        let answer = self.wait.as_mut().poll_wait(cx, request);
        answer.map(|answer| Ok(self.handle.finish_wait_of(request.into(), answer)?.map(G::permit)))
    }
}
