//! What a controller learns from. Call [`Controller::advance`] before telling it of any other event.

use super::constants::*;
use super::estimator::Sample;
use super::holding::Holding;
use super::steering::Steering;
use super::{Context, Controller, Ending, Mode, Outranked, Request};

/// What is remembered of a request's start.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Start {
    at: f64,
    is_probe: bool,
    /// Whether the window was at least half full.
    is_crowded: bool,
}

impl Controller {
    pub(crate) fn advance(&mut self, cx: &Context) {
        let elapsed = cx.now - std::mem::replace(&mut self.advanced_at, cx.now);
        if elapsed <= 0.0 {
            return;
        }
        self.estimator.pass_time(elapsed);
        self.longest_queue = if cx.queued == 0 { 0 } else { self.longest_queue.max(cx.queued) };
        if self.steering().is_some_and(|steering| steering.is_over(cx.now) || cx.is_shadow) {
            self.mode = Mode::Holding(Holding::default());
            self.trace(cx, "recovered: the window is generous again");
        }
        let in_flight = self.in_flight.count();
        match &mut self.mode {
            Mode::Holding(holding) => {
                let quiet = cx.now - self.last_arrival_or_end;
                holding.pass_time(cx, &self.estimator, in_flight, elapsed, quiet);
            }
            Mode::Steering(steering) => steering.pass_time(cx, &self.estimator, in_flight, elapsed),
        }
    }

    pub(crate) fn on_arrival(&mut self, request: &Request) {
        self.last_arrival_or_end = request.arrived;
        self.estimator.on_arrival(request.stands_for);
        self.timeouts.on_arrival(request.tenant);
    }

    pub(crate) fn on_start(&mut self, cx: &Context) -> Start {
        self.last_start_or_end = cx.now;
        self.estimator.on_start(cx.now);
        self.in_flight.add(cx.now, self.long_poll_age());
        Start {
            at: cx.now,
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
        // A long poll says nothing of the route, unless what overtook it were only cache hits.
        let is_long_poll = !self.in_flight.remove(start.at);
        if is_long_poll && !(ending == Ending::Answered && self.estimator.is_outweighed_by(latency))
        {
            return;
        }
        self.last_start_or_end = cx.now;
        self.last_arrival_or_end = cx.now;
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
        let sample = self.estimator.on_answer(
            cx.now,
            start.at,
            latency,
            request.stands_for,
            self.in_flight.count(),
        );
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
        let is_very_slow = self.estimator.recent() > TIGHT_HEADROOM * self.baseline();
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
            self.in_flight.count() > TIGHT_HEADROOM * self.estimator.throughput()
                && self.estimator.recent() > LAST_CHANCE * age
        };
        is_in_backlog && self.is_unusual(age)
    }

    /// Whether this is longer than answers take, and than callers have lately been willing to wait.
    fn is_unusual(&self, age: f64) -> bool {
        age >= (SLOW * self.baseline()).max(self.timeouts.tolerated())
    }

    /// `was_hardly_held` says that the caller spent its time in the service, and not in our queue.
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
        if !self.timeouts.are_harmful() || !is_congested || cx.is_shadow {
            return;
        }
        let old = self.steering().copied();
        if old.is_none() {
            self.estimator.doubt_baseline();
        }
        let patience = self.timeouts.take_patience(patience);
        self.mode = Mode::Steering(Steering::new(cx, &self.estimator, patience, old));
        self.trace(cx, "shedding: callers are running out of time");
    }
}
