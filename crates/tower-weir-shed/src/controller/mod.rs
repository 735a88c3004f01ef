//! The controller of one route's window: how many of its requests may be in flight.
//!
//! It does no I/O and reads no clock. Call [`Controller::advance`] before telling it of an event.
//!
//! | state | window | a waiter is refused | next state |
//! | --- | --- | --- | --- |
//! | holding | [`holding`]: generous | only as its own time runs out | shedding, when callers time out while the service is slow; recovering, to give way to a route that is being shed |
//! | shedding | [`steering`]: tight, with probes | after a quarter of the patience | recovering, after half a patience with no refusal |
//! | recovering | the same | only as the patience runs out | shedding, at a refusal; holding, after `RECOVERY` patiences with none |
//!
//! Users see "shedding" as it is. They see the other two as one of three [`State`]s, by the queue.

mod constants;
mod estimator;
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
use self::estimator::{Estimator, Sample};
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

/// What is remembered of a request's start.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Start {
    at: f64,
    is_probe: bool,
    /// Whether it was among the route's first `INITIAL_WINDOW` requests.
    is_first: bool,
    /// Whether the window was at least half full.
    is_crowded: bool,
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
    starts: u8,
    advanced_at: f64,
    /// When a request last arrived or ended.
    stirred_at: f64,
    /// When one last started or ended.
    progressed_at: f64,
    /// When one of the oldest callers last left.
    abandoned_at: f64,
    /// In shadow mode, the fraction of a refusal that is owed.
    shadow_refusals: f64,
}

impl Controller {
    pub(crate) fn new(route: Arc<str>) -> Self {
        Self {
            route,
            mode: Mode::Holding(Holding::default()),
            estimator: Estimator::default(),
            in_flight: InFlight::default(),
            timeouts: Timeouts::new(),
            has_long_polls: false,
            starts: 0,
            advanced_at: 0.0,
            stirred_at: 0.0,
            progressed_at: 0.0,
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
        let is_silent = cx.now - self.progressed_at > self.long_poll_age();
        room >= 1.0 || (room > 0.0 && !is_in_debt) || is_silent
    }

    /// Adaptive LIFO: while the backlog grows its oldest will be late whatever is done, so the
    /// newest go first. A burst, or a fixed number of clients, is served in order.
    pub(crate) fn order(&self, cx: &Context) -> Order {
        let estimator = &self.estimator;
        let is_falling_behind = (estimator.is_slow() || cx.is_capped)
            && estimator.demand() > BEHIND * estimator.throughput()
            && cx.oldest_wait > estimator.recent() / 2.0;
        let is_overloaded =
            estimator.is_surging() || self.timeouts.show_harm() || self.is_shedding(cx.now);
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
        let wait = cx.max_wait.unwrap_or(DEFAULT_WAIT.max(LONG * LONG * self.baseline()));
        let steering = self.steering().filter(|it| it.patience.applies_to(request.tenant));
        if let Some(steering) = steering.filter(|steering| steering.is_shedding(cx.now)) {
            let patience = steering.horizon.min(request.timeout);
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
        if !self.timeouts.show_harm() || self.has_room(cx, 0) {
            return false;
        }
        self.shadow_refusals += (1.0 - self.estimator.peak() / self.estimator.demand()).max(0.0);
        let is_due = self.shadow_refusals >= 1.0;
        self.shadow_refusals = self.shadow_refusals.fract();
        is_due
    }

    pub(crate) fn advance(&mut self, cx: &Context) {
        let elapsed = cx.now - std::mem::replace(&mut self.advanced_at, cx.now);
        if elapsed <= 0.0 {
            return;
        }
        self.estimator.pass_time(elapsed);
        if self.steering().is_some_and(|steering| steering.is_over(cx.now) || cx.is_shadow) {
            self.mode = Mode::Holding(Holding::default());
            self.trace(cx, "recovered: the window is generous again");
        }
        let in_flight = self.in_flight.count();
        match &mut self.mode {
            Mode::Holding(holding) => {
                let quiet = cx.now - self.stirred_at;
                holding.pass_time(cx, &self.estimator, in_flight, elapsed, quiet);
            }
            Mode::Steering(steering) => steering.pass_time(cx, &self.estimator, in_flight, elapsed),
        }
    }

    pub(crate) fn on_arrival(&mut self, request: &Request) {
        self.stirred_at = request.arrived;
        self.estimator.on_arrival(request.stands_for);
        self.timeouts.on_arrival(request.tenant);
    }

    pub(crate) fn on_start(&mut self, cx: &Context) -> Start {
        self.progressed_at = cx.now;
        self.in_flight.add(cx.now, self.long_poll_age());
        self.starts = self.starts.saturating_add(1);
        Start {
            at: cx.now,
            is_first: f64::from(self.starts) <= INITIAL_WINDOW,
            is_probe: self.steering().is_some() && Steering::is_probing(cx),
            is_crowded: 2.0 * self.in_flight.count() >= self.window(cx),
        }
    }

    /// A waiter has reached its [`max_wait`](Self::max_wait), and is being refused.
    pub(crate) fn on_expiry(&mut self, cx: &Context, request: &Request) {
        let age = cx.now - request.arrived;
        let is_old = age > OLD * cx.oldest_wait;
        // A waiter is refused before its deadline, which is as long as it would have waited.
        let patience = request.timeout.min(2.0 * age);
        let is_timeout = is_old && self.is_unusual(patience);
        let usual_patience = LONG * self.baseline();
        match &mut self.mode {
            Mode::Steering(steering) if is_old && steering.patience.applies_to(request.tenant) => {
                let was_shedding = steering.is_shedding(cx.now);
                steering.refused_at = cx.now;
                if !was_shedding {
                    self.trace(cx, "shedding again: a waiter ran out of time");
                }
            }
            // The operator's limit says nothing of the time that callers allow for the work itself.
            _ if cx.max_wait.is_some_and(|wait| age >= wait) => {
                self.on_timeout(cx, request, age.max(usual_patience), false);
            }
            _ if is_timeout => self.on_timeout(cx, request, patience, false),
            _ => {}
        }
    }

    pub(crate) fn on_waiter_left(&mut self, cx: &Context, request: &Request) {
        let age = cx.now - request.arrived;
        if age > OLD * cx.oldest_wait {
            self.abandoned_at = cx.now;
        }
        if self.is_timeout(cx, age) {
            self.on_timeout(cx, request, age, false);
        }
    }

    pub(crate) fn on_end(&mut self, cx: &Context, request: &Request, start: Start, ending: Ending) {
        // In virtual time an answer can take no time at all.
        let latency = (cx.now - start.at).max(1e-6);
        let is_long_poll = !self.in_flight.remove(start.at);
        if is_long_poll && !(ending == Ending::Answered && self.estimator.is_outweighed_by(latency))
        {
            return;
        }
        self.progressed_at = cx.now;
        self.stirred_at = cx.now;
        let is_late = latency > HEADROOM * self.baseline() && !self.estimator.is_starting();
        match ending {
            // Quick errors must not look like spare capacity.
            Ending::Failed if latency < QUICK * self.baseline() => {}
            // A late error is most likely a timeout further in, which began with the request's start.
            Ending::Failed if is_late => {
                self.on_unanswered(cx, &Request { arrived: start.at, ..*request }, start);
            }
            Ending::Failed | Ending::Answered => self.on_answer(cx, request, start, latency),
            Ending::Left => self.on_unanswered(cx, request, start),
        }
    }

    fn on_answer(&mut self, cx: &Context, request: &Request, start: Start, latency: f64) {
        self.timeouts.on_answer(cx.now - request.arrived);
        let sample = self.estimator.on_answer(latency, request.stands_for, self.in_flight.count());
        if start.is_first {
            self.estimator.on_first(sample);
        }
        if !start.is_crowded {
            self.estimator.on_uncrowded(sample);
        }
        if sample.weight == 1.0 && latency > MIN_WORK {
            let lead = self.long_poll_age().max(LONG * latency);
            let overtook_any = self.in_flight.forget_before(start.at - lead);
            self.has_long_polls |= overtook_any && cx.queued == 0 && !self.estimator.is_slow();
        }
        let in_flight = self.in_flight.count();
        // While another route is being shed, this one joins in the steering if it seems to share the
        // bottleneck, or if it must give way in case it does. Where it does not, its latency stays
        // under the target and its window wide enough.
        let is_very_slow = self.estimator.recent() > HEADROOM / 2.0 * self.baseline();
        let should_yield =
            cx.peers.any_shedding && (is_very_slow || cx.outranked == Some(Outranked::ByPriority));
        match &mut self.mode {
            Mode::Steering(steering) => {
                steering.learn(cx, &mut self.estimator, sample, start.is_probe, in_flight);
            }
            Mode::Holding(_) if should_yield => {
                self.estimator.doubt_baseline();
                self.mode = Mode::Steering(Steering::yielding(cx, &self.estimator));
                self.trace(cx, "steering: another route is being shed");
            }
            Mode::Holding(holding) => {
                holding.decay(sample);
                if cx.queued == 0 {
                    self.estimator.follow_recent(sample, in_flight);
                } else if !cx.is_capped {
                    holding.adjust(cx, &self.estimator, sample, self.in_flight.mean_age(cx.now));
                }
            }
        }
    }

    fn on_unanswered(&mut self, cx: &Context, request: &Request, start: Start) {
        // Its latency would have been at least this. Without it, only quick answers would steer.
        let latency = cx.now - start.at;
        if let Mode::Steering(steering) = &mut self.mode
            && latency > self.estimator.recent().max(SLOW * self.estimator.baseline())
        {
            let sample = Sample { latency, weight: 1.0, drift: 1.0 };
            steering.learn(cx, &mut self.estimator, sample, start.is_probe, self.in_flight.count());
        }
        self.estimator.on_unanswered(latency);
        let age = cx.now - request.arrived;
        if age > OLD * cx.oldest_wait {
            self.abandoned_at = cx.now;
        }
        if self.is_timeout(cx, age) {
            let was_hardly_held = start.at - request.arrived < WAIT_SHARE * age;
            self.on_timeout(cx, request, age, was_hardly_held);
        }
    }

    /// Whether a caller who has left at this age gave up on a backlog, and not for reasons of its own.
    fn is_timeout(&self, cx: &Context, age: f64) -> bool {
        let is_in_backlog = if cx.queued > 0 {
            age > OLD * cx.oldest_wait
        } else {
            // A backlog inside the service makes most requests late. If only some are, they are
            // slow by nature, and refusing others would not help them.
            self.in_flight.count() > HEADROOM / 2.0 * self.estimator.throughput()
                && self.estimator.recent() > LAST_CHANCE * age
        };
        is_in_backlog && self.is_unusual(age)
    }

    /// Whether this is longer than answers take, and than callers have lately been willing to wait.
    fn is_unusual(&self, age: f64) -> bool {
        age >= (SLOW * self.baseline()).max(self.timeouts.tolerated())
    }

    fn on_timeout(
        &mut self,
        cx: &Context,
        request: &Request,
        patience: f64,
        was_hardly_held: bool,
    ) {
        self.timeouts.on_timeout(request.tenant, patience);
        // If the service is prompt, only the holding cost the callers, and a smaller window cannot help.
        let is_slow = self.estimator.is_slow() || was_hardly_held;
        let is_congested = cx.is_capped || (is_slow && !self.estimator.is_slow_by_nature(patience));
        if !self.timeouts.show_harm() || !is_congested || cx.is_shadow {
            return;
        }
        let old = self.steering().copied();
        if old.is_none() {
            self.estimator.doubt_baseline();
        }
        let patience = self.timeouts.conclude(patience);
        self.mode = Mode::Steering(Steering::new(cx, &self.estimator, patience, old));
        self.trace(cx, "shedding: callers are running out of time");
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
