//! The controller of one route's window: how many of its requests may be in flight.
//!
//! It does no I/O and reads no clock. This file has its decisions, and `events` has what it learns from.
//!
//! | term | meaning |
//! | --- | --- |
//! | baseline | The latency when nothing queues inside the service. |
//! | round trip | The time in which one window of requests is answered. |
//! | peak | The highest recent throughput, as the concurrency that it makes at the baseline. |
//! | patience | How long callers wait before they give up. |
//! | time scale | The patience, but at most `STALL` baselines or `STARTUP`, whichever is longer. |
//! | rank | By how many steps a waiter matters more than the least of all the layer's waiters. |
//!
//! | state | window | a waiter is refused | next state |
//! | --- | --- | --- | --- |
//! | holding | generous: see `holding` | only as its own time runs out | shedding, when callers time out while the service is congested; recovering, to give way to a route that is being shed |
//! | shedding | tight, with probes: see `steering` | after a quarter of the time scale | recovering, after half a time scale with no refusal |
//! | recovering | the same | only as the patience runs out | shedding, at a refusal; holding, after `RECOVERY` time scales with none |
//!
//! Shedding and recovering are one [`Mode`], told apart by the time since the last refusal, so that
//! reading the state never has to change it. Users see shedding as it is, and the other two as one of
//! three [`State`]s, by the queue.

mod constants;
mod estimator;
mod events;
mod holding;
mod in_flight;
mod inputs;
mod steering;
mod timeouts;

use std::sync::Arc;

use tower_weir_concurrency::queue::Order;
use tower_weir_core::Reason;

pub(crate) use self::constants::INITIAL_WINDOW;
use self::constants::*;
use self::estimator::Estimator;
pub(crate) use self::events::Start;
use self::holding::Holding;
use self::in_flight::InFlight;
pub(crate) use self::inputs::{Context, Ending, Outranked, Peers, Request};
use self::steering::Steering;
use self::timeouts::Timeouts;

/// A busy route is sampled so that the controller still sees one request in this many seconds.
const SAMPLE_SPACING: f64 = 200e-6;
/// At this ratio the controller's cost is lost in the rest of a request's.
const MAX_ONE_IN: f64 = 64.0;

/// A route's state as users see it, the mildest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum State {
    Healthy,
    Probing,
    Saturated,
    Shedding,
}

impl State {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Healthy => "healthy",
            Self::Probing => "probing",
            Self::Saturated => "saturated",
            Self::Shedding => "shedding",
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Mode {
    Holding(Holding),
    /// Shedding or recovering.
    Steering(Steering),
}

#[derive(Debug)]
pub(crate) struct Controller {
    route: Arc<str>,
    mode: Mode,
    estimator: Estimator,
    in_flight: InFlight,
    timeouts: Timeouts,
    has_long_polls: bool,
    /// The most that have waited since the queue was last empty.
    longest_queue: usize,
    advanced_at: f64,
    /// When a request last arrived or ended.
    last_arrival_or_end: f64,
    /// When one last started or ended.
    last_start_or_end: f64,
    /// When one of the oldest callers last left.
    abandoned_at: f64,
    /// In shadow mode, the fraction of a refusal that is owed.
    shadow_refusals: f64,
}

impl Controller {
    pub(crate) fn new(route: Arc<str>, now: f64) -> Self {
        Self {
            route,
            mode: Mode::Holding(Holding::default()),
            estimator: Estimator::new(now),
            in_flight: InFlight::default(),
            timeouts: Timeouts::new(),
            has_long_polls: false,
            longest_queue: 0,
            advanced_at: now,
            last_arrival_or_end: 0.0,
            last_start_or_end: 0.0,
            abandoned_at: f64::NEG_INFINITY,
            shadow_refusals: 0.0,
        }
    }

    pub(crate) fn baseline(&self) -> f64 {
        self.estimator.baseline()
    }

    pub(crate) fn is_steering(&self, now: f64) -> bool {
        self.steering().is_some_and(|steering| !steering.is_over(now))
    }

    pub(crate) fn is_shedding(&self, now: f64) -> bool {
        self.steering().is_some_and(|steering| steering.is_shedding(now))
    }

    /// The state, and its cause in words.
    pub(crate) fn state(&self, cx: &Context) -> (State, &'static str) {
        match self.steering() {
            Some(it) if it.is_shedding(cx.now) && it.patience.only.is_some() => {
                (State::Shedding, "the main caller's requests were running out of time")
            }
            Some(it) if it.is_shedding(cx.now) => {
                (State::Shedding, "callers were running out of time")
            }
            _ if cx.queued == 0 => (State::Healthy, "nobody is waiting"),
            _ if cx.is_capped => (State::Saturated, "`max_limit` is reached"),
            Some(_) => (State::Saturated, "the limit is still tight after an overload"),
            None if self.estimator.is_slow() => {
                (State::Saturated, "latency is up, so the excess waits")
            }
            None => (State::Probing, "the limit is reached, and rises while latency allows"),
        }
    }

    pub(crate) fn window(&self, cx: &Context) -> f64 {
        match &self.mode {
            Mode::Holding(holding) => holding.window(&self.estimator),
            Mode::Steering(steering) => steering.window(cx),
        }
    }

    /// Whether a request may start that outranks the layer's least waiter by `rank` steps.
    pub(crate) fn has_room(&self, cx: &Context, rank: u8) -> bool {
        let window = self.window(cx);
        let (per_rank, is_in_debt) = match &self.mode {
            Mode::Holding(_) => (window, false),
            Mode::Steering(it) => (Steering::slots_per_rank(cx, &self.estimator), it.is_in_debt()),
        };
        let room =
            (window + f64::from(rank) * per_rank).max(cx.min_window) - self.in_flight.count();
        // The window may be full of long polls, which only a request that overtakes them can show.
        let is_silent = cx.now - self.last_start_or_end > self.long_poll_age();
        // A fraction of a slot admits a whole request, whose excess is then paid off as debt.
        room >= 1.0 || (room > 0.0 && !is_in_debt) || is_silent
    }

    /// Adaptive LIFO: while the backlog grows its oldest will be late whatever is done, so the
    /// newest go first. A burst, or a fixed number of clients, is served in order.
    pub(crate) fn order(&self, cx: &Context) -> Order {
        let estimator = &self.estimator;
        // A backlog that is well below its longest is draining.
        let is_falling_behind = (estimator.is_slow() || cx.is_capped)
            && estimator.demand() > BEHIND * estimator.throughput()
            && cx.queued as f64 > 0.9 * self.longest_queue as f64
            && cx.oldest_wait > estimator.recent() / 2.0;
        let is_overloaded =
            estimator.is_surging() || self.timeouts.are_harmful() || self.is_shedding(cx.now);
        // Callers may have little time to spare even though the service is prompt.
        let is_too_late = !estimator.is_slow() && cx.now - self.abandoned_at < estimator.recent();
        if is_falling_behind || is_overloaded || is_too_late {
            Order::NewestFirst
        } else {
            Order::OldestFirst
        }
    }

    /// How long a request may wait, and why it is refused after that.
    pub(crate) fn max_wait(&self, cx: &Context, request: &Request) -> (f64, Reason) {
        let wait = cx.max_wait.unwrap_or(DEFAULT_WAIT.max(STALL * self.baseline()));
        let steering = self.steering().filter(|it| it.patience.applies_to(request.tenant));
        if let Some(steering) = steering.filter(|steering| steering.is_shedding(cx.now)) {
            let patience = steering.time_scale.min(request.timeout);
            return (wait.min(WAIT_SHARE * patience), Reason::Overloaded);
        }
        // Where the patience is known, a request is refused when it could hardly be answered in time.
        let patience =
            steering.map_or(request.timeout, |it| it.patience.seconds.min(request.timeout));
        let last_chance = (patience - SLOW * self.estimator.recent())
            .clamp(0.5 * patience, LAST_CHANCE * patience);
        (wait.min(last_chance), Reason::WaitedTooLong)
    }

    /// Of how many requests the controller need see only one. That is 1 unless all is well.
    pub(crate) fn sample_one_in(&self, cx: &Context) -> u8 {
        let per_second = self.estimator.arrivals() / self.baseline();
        let one_in = (per_second * SAMPLE_SPACING).clamp(1.0, MAX_ONE_IN).floor();
        let is_calm = self.steering().is_none() && cx.queued == 0 && !self.estimator.is_slow();
        let has_room = self.in_flight.count() < self.window(cx) / one_in + INITIAL_WINDOW / 2.0;
        // A power of two seldom changes, and each change is a write that all threads see.
        if is_calm && has_room { 1 << (one_in as u8).ilog2() } else { 1 }
    }

    /// In shadow mode, whether this arrival is one of the excess of an overload that does harm.
    pub(crate) fn would_shed(&mut self, cx: &Context) -> bool {
        if !self.timeouts.are_harmful() || self.has_room(cx, 0) {
            return false;
        }
        self.shadow_refusals += (1.0 - self.estimator.peak() / self.estimator.demand()).max(0.0);
        let is_due = self.shadow_refusals >= 1.0;
        self.shadow_refusals = self.shadow_refusals.fract();
        is_due
    }

    fn steering(&self) -> Option<&Steering> {
        match &self.mode {
            Mode::Steering(steering) => Some(steering),
            Mode::Holding(_) => None,
        }
    }

    /// How much longer than others a request must run to be taken for a long poll. Until a route
    /// is known to have them, that is at least as long as a person would notice.
    fn long_poll_age(&self) -> f64 {
        let age = LONG * self.baseline().max(self.estimator.recent());
        if self.has_long_polls { age } else { age.max(STARTUP) }
    }

    fn trace(&self, cx: &Context, change: &str) {
        tracing::debug!(
            target: "tower_weir",
            route = ?self.route,
            window = self.window(cx),
            in_flight = self.in_flight.count(),
            queued = cx.queued,
            latency = self.estimator.recent(),
            baseline = self.baseline(),
            patience = self.steering().map(|steering| steering.patience.seconds),
            "{change}"
        );
    }
}
