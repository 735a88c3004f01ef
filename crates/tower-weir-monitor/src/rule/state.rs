//! What the monitor knows about each kind of layer.
//!
//! These matches have no wildcard, so a new kind does not compile until it is listed here.

use tower_weir_core::{BreakerState, Gauges, LayerKind};

/// The state of a layer that has one.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum State {
    Stateless,
    Shedder {
        is_shedding: bool,
    },
    Breakers {
        /// The name of the worst breaker's state, or of the state that an operator has forced.
        worst: Option<&'static str>,
        /// How many are open or half-open, apart from any forcing.
        open: u64,
    },
}

impl State {
    pub(crate) fn of(kind: LayerKind, gauges: &Gauges) -> Self {
        match kind {
            LayerKind::LoadShed => Self::Shedder { is_shedding: gauges.state == Some("shedding") },
            LayerKind::CircuitBreaker => {
                Self::Breakers { worst: gauges.state, open: gauges.open_breakers.unwrap_or(0) }
            }
            LayerKind::RateLimit
            | LayerKind::Bandwidth
            | LayerKind::Concurrency
            | LayerKind::Retry
            | LayerKind::Throttle
            | LayerKind::Deadline
            | LayerKind::Policy
            | LayerKind::Custom(_) => Self::Stateless,
        }
    }

    /// `None` for a layer that is not a shedder.
    pub(crate) fn is_shedding(self) -> Option<bool> {
        if let Self::Shedder { is_shedding } = self { Some(is_shedding) } else { None }
    }

    /// How many breakers are refusing calls. A layer that is forced open has at least one.
    pub(crate) fn refusing_breakers(self) -> u64 {
        match self {
            Self::Breakers { worst, open } if worst != Some(BreakerState::Closed.as_str()) => {
                open.max(worst.is_some().into())
            }
            _ => 0,
        }
    }
}
