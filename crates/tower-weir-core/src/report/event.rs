//! Things that happen in a layer.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::Refusal;
use crate::callers::Fingerprint;

/// Something that happened in a layer. It never holds the value of a key.
///
/// ```
/// # use tower_weir_core::{Event, EventKind};
/// // For a builder's or a handle's `on_event`.
/// fn report(event: &Event) {
///     if let EventKind::Refused(refusal) = &event.kind {
///         eprintln!("{} refused a request: {}", event.layer, refusal.reason().describe());
///     }
/// }
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Event {
    /// The layer's name.
    pub layer: Arc<str>,
    /// What happened.
    pub kind: EventKind,
}

/// What an [`Event`] reports.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum EventKind {
    /// A request was refused.
    Refused(Refusal),
    /// A request would have been refused, but the layer is in shadow mode.
    WouldRefuse(Refusal),
    /// A request has to wait.
    Delayed,
    /// A circuit breaker changed state.
    BreakerChanged {
        /// The route or gRPC method, if that is what the breaker guards.
        route: Option<Arc<str>>,
        /// The state it left.
        from: BreakerState,
        /// The state it entered.
        to: BreakerState,
        /// Why, in words.
        cause: &'static str,
    },
    /// The shedder has found a route overloaded, and refuses its excess.
    SheddingStarted {
        /// The route's name.
        route: Arc<str>,
        /// The requests that it lets run at once.
        limit: u64,
        /// The route's latency when nothing queues.
        baseline: Duration,
        /// Why, in words.
        cause: &'static str,
    },
    /// The shedder no longer refuses a route's requests.
    SheddingStopped {
        /// The route's name.
        route: Arc<str>,
        /// Why, in words.
        cause: &'static str,
    },
    /// The store of a shared limit cannot be reached.
    StoreDown {
        /// The store's error, without credentials.
        cause: String,
    },
    /// The store of a shared limit is back.
    StoreUp,
    /// A changed file was put into effect.
    Reloaded,
    /// A changed file was refused, and the last good one still serves.
    ReloadFailed {
        /// The file, the line and the mistake.
        cause: String,
    },
    /// A key was shut out for a time.
    Blocked {
        /// The key.
        key: Fingerprint,
        /// For how long.
        duration: Duration,
        /// Whether the rule's `ban` did it, and not an operator.
        is_ban: bool,
    },
    /// An operator lifted a key's block or ban.
    Unblocked {
        /// The key.
        key: Fingerprint,
    },
    /// An operator gave a key its whole allowance back.
    KeyReset {
        /// The key.
        key: Fingerprint,
    },
    /// An operator forced a breaker's state.
    Forced {
        /// `None` if it is no longer forced.
        state: Option<BreakerState>,
    },
    /// An operator set the share of requests that is refused at random.
    RefuseShareSet {
        /// From 0 to 1.
        share: f64,
    },
}

impl EventKind {
    /// Whether this reports a refusal, a failure or a change of state for the worse.
    pub fn is_trouble(&self) -> bool {
        match self {
            Self::BreakerChanged { to, .. } => *to == BreakerState::Open,
            Self::Delayed | Self::SheddingStopped { .. } | Self::StoreUp | Self::Reloaded => false,
            Self::Blocked { .. } | Self::Unblocked { .. } | Self::KeyReset { .. } => false,
            Self::Forced { .. } | Self::RefuseShareSet { .. } => false,
            Self::Refused(_) | Self::WouldRefuse(_) | Self::SheddingStarted { .. } => true,
            Self::StoreDown { .. } | Self::ReloadFailed { .. } => true,
        }
    }
}

impl fmt::Display for EventKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(refusal) => write!(f, "refused: {}", refusal.reason().describe()),
            Self::WouldRefuse(refusal) => {
                write!(f, "would refuse: {}", refusal.reason().describe())
            }
            Self::Delayed => f.write_str("delayed a request"),
            Self::BreakerChanged { route: Some(route), to, cause, .. } => {
                write!(f, "the breaker for {route:?} is {to}: {cause}")
            }
            Self::BreakerChanged { to, cause, .. } => write!(f, "the breaker is {to}: {cause}"),
            Self::SheddingStarted { route, limit, baseline, cause } => {
                write!(
                    f,
                    "shedding {route:?} above {limit} in flight (baseline {baseline:.1?}): {cause}"
                )
            }
            Self::SheddingStopped { route, cause } => {
                write!(f, "no longer shedding {route:?}: {cause}")
            }
            Self::StoreDown { cause } => write!(f, "the shared store is down: {cause}"),
            Self::StoreUp => f.write_str("the shared store is back"),
            Self::Reloaded => f.write_str("reloaded"),
            Self::Blocked { key, duration, is_ban: true } => {
                write!(f, "banned {key} for {duration:?}")
            }
            Self::Blocked { key, duration, is_ban: false } => {
                write!(f, "an operator blocked {key} for {duration:?}")
            }
            Self::Unblocked { key } => write!(f, "an operator unblocked {key}"),
            Self::KeyReset { key } => write!(f, "an operator reset {key}"),
            Self::Forced { state: Some(state) } => write!(f, "an operator forced it {state}"),
            Self::Forced { state: None } => f.write_str("an operator stopped forcing it"),
            Self::RefuseShareSet { share } => {
                write!(f, "an operator set the share refused at random to {share}")
            }
            Self::ReloadFailed { cause } => write!(f, "not reloaded: {cause}"),
        }
    }
}

/// The state of a circuit breaker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum BreakerState {
    /// Calls pass, and their outcomes are counted.
    Closed,
    /// A few probes pass, and decide the next state.
    HalfOpen,
    /// Calls are refused.
    Open,
}

impl BreakerState {
    /// `closed`, `half-open` or `open`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Closed => "closed",
            Self::HalfOpen => "half-open",
            Self::Open => "open",
        }
    }
}

impl fmt::Display for BreakerState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
