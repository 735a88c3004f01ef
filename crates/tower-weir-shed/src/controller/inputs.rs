//! What a controller is told. Times are seconds of Unix time.

use tower_weir_core::Priority;
use tower_weir_core::key::KeyId;

use super::Controller;

/// A route's surroundings at one moment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Context {
    /// It never goes back.
    pub(crate) now: f64,
    /// How many requests wait for this route, with one that is just now leaving the queue.
    pub(crate) queued: usize,
    /// How long the oldest of them has waited.
    pub(crate) oldest_wait: f64,
    /// The operator's `min_limit`.
    pub(crate) min_window: f64,
    /// The operator's `wait`.
    pub(crate) max_wait: Option<f64>,
    /// Whether the operator's `max_limit` is reached, so that a larger window would admit no more.
    pub(crate) is_capped: bool,
    pub(crate) is_shadow: bool,
    /// Why the request that is ending matters less than some that are waiting, on any route.
    pub(crate) outranked: Option<Outranked>,
    pub(crate) peers: Peers,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outranked {
    ByPriority,
    AsGreedyTenant,
}

/// The layer's routes that are steering, which may well share a bottleneck.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Peers {
    pub(super) count: usize,
    pub(super) slowest_baseline: f64,
    pub(super) longest_patience: f64,
    pub(super) any_shedding: bool,
}

impl Peers {
    pub(crate) fn of<'a>(now: f64, routes: impl Iterator<Item = &'a Controller>) -> Self {
        let mut peers = Self::default();
        for route in routes.filter(|route| route.is_steering(now)) {
            peers.count += 1;
            peers.slowest_baseline = peers.slowest_baseline.max(route.baseline());
            let patience = route.steering().map_or(0.0, |steering| steering.patience.seconds);
            peers.longest_patience = peers.longest_patience.max(patience);
            peers.any_shedding |= route.is_shedding(now);
        }
        peers
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    pub(crate) arrived: f64,
    pub(crate) priority: Priority,
    pub(crate) tenant: KeyId,
    /// How long the caller says that it will wait, or infinity.
    pub(crate) timeout: f64,
    /// How many requests this one was sampled from. It scales the rates. Only a route with plenty of
    /// room is sampled, so its count in flight need not be scaled.
    pub(crate) stands_for: u8,
}

/// How a request that was started has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Answered,
    /// With an error, or a refusal from further in.
    Failed,
    /// The caller has gone.
    Left,
}
