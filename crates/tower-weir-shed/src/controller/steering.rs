//! The window of a route that has been overloaded.
//!
//! It steers latency to a target as FAST TCP does (Jin, Wei and Low, 2004). It keeps the baseline
//! true by probes, like BBR's ProbeRTT (Cardwell and others, 2016).

use super::constants::*;
use super::estimator::{Estimator, Sample};
use super::inputs::Context;
use super::timeouts::Patience;

/// Instances' clocks must agree to well within a probe, so probes come no more often than this.
const MIN_PROBE_PERIOD: f64 = 0.125;

#[derive(Clone, Copy, Debug)]
pub(super) struct Steering {
    pub(super) patience: Patience,
    /// The patience, or less if that is very many baselines, so that refusals come promptly.
    pub(super) time_scale: f64,
    pub(super) refused_at: f64,
    window: f64,
    /// The slot-seconds used beyond the window. They make a fraction of a slot a share of the time.
    debt: f64,
}

impl Steering {
    /// Starts to steer, or takes over the window of the steering so far.
    pub(super) fn new(
        cx: &Context,
        estimator: &Estimator,
        patience: Patience,
        old: Option<Self>,
    ) -> Self {
        let baseline = estimator.baseline().max(cx.peers.slowest_baseline);
        let first_window = (TARGET * estimator.throughput()).max(estimator.peak() / 2.0) + ADDITIVE;
        Self {
            patience,
            time_scale: patience.seconds.min(STARTUP.max(STALL * baseline)),
            refused_at: cx.now,
            window: old.map_or(first_window, |old| old.window),
            debt: 0.0,
        }
    }

    /// Starts to steer for the sake of other routes, with nobody refused yet.
    pub(super) fn yielding(cx: &Context, estimator: &Estimator) -> Self {
        let patience = Patience { seconds: cx.peers.longest_patience, only: None };
        let steering = Self::new(cx, estimator, patience, None);
        Self { refused_at: cx.now - steering.time_scale, ..steering }
    }

    pub(super) fn is_shedding(&self, now: f64) -> bool {
        now - self.refused_at < 2.0 * WAIT_SHARE * self.time_scale
    }

    pub(super) fn is_over(&self, now: f64) -> bool {
        now - self.refused_at > RECOVERY * self.time_scale
    }

    /// Every route and instance probes at the same moments of the wall clock, so that a queue that
    /// they share drains. The period is a power of two, so that they agree on it with no messages.
    pub(super) fn is_probing(cx: &Context) -> bool {
        let period = (PROBE_PERIOD * cx.peers.slowest_baseline).log2().round().exp2();
        cx.peers.any_shedding && (cx.now / period.max(MIN_PROBE_PERIOD)).fract() < PROBE_SHARE
    }

    pub(super) fn window(&self, cx: &Context) -> f64 {
        if Self::is_probing(cx) { PROBE_WINDOW * self.window } else { self.window }
    }

    pub(super) fn is_in_debt(&self) -> bool {
        self.debt > 0.0
    }

    /// The extra slots for each step of rank. They let the route queue the slowest route's baseline
    /// inside the service, which is more than any route of lower rank will put up with.
    pub(super) fn slots_per_rank(cx: &Context, estimator: &Estimator) -> f64 {
        // A baseline that was learned during the overload must not raise latency without end.
        let baselines = (cx.peers.slowest_baseline / estimator.baseline()).min(SLOW);
        let slots = 1.0 + baselines * estimator.throughput();
        // In a probe, only as many are left as will not make a queue.
        if Self::is_probing(cx) { slots / 2.0 / baselines.max(1.0) } else { slots }
    }

    pub(super) fn pass_time(
        &mut self,
        cx: &Context,
        estimator: &Estimator,
        in_flight: f64,
        elapsed: f64,
    ) {
        let excess = in_flight - self.window(cx);
        self.debt = (self.debt + elapsed * excess).clamp(0.0, SLOW * estimator.baseline());
    }

    /// A probe's latency moves the baseline, and any other moves the window.
    pub(super) fn learn(
        &mut self,
        cx: &Context,
        estimator: &mut Estimator,
        sample: Sample,
        is_probe: bool,
        in_flight: f64,
    ) {
        if is_probe {
            // The window goes half of the way with the baseline at once.
            self.window *= estimator.on_probe(sample).sqrt();
        } else {
            self.steer(cx, estimator, sample, in_flight);
        }
    }

    /// Over a round trip, moves the window part of the way to where latency would meet the target.
    fn steer(&mut self, cx: &Context, estimator: &Estimator, sample: Sample, in_flight: f64) {
        let target = TARGET * estimator.baseline();
        // Many routes together must not add more than a few slots, and one that is outranked gives way.
        let claim = if cx.outranked.is_some() { OUTRANKED } else { 1.0 };
        let additive = claim * ADDITIVE * (4.0 / cx.peers.count as f64).min(1.0);
        let error = (sample.weight * target - sample.latency) / estimator.recent().max(target);
        let change = error + sample.weight * additive / self.window;
        // A small window has few answers in a round trip, so it averages over more round trips.
        let gain = (self.window / SAMPLES).clamp(1.0 / RATE_MEMORY, 0.5);
        // A window that is not being used shrinks, or a probe would not cut anything.
        let is_unused = cx.queued == 0 && self.window > 1.5 * (in_flight + 1.0);
        let change = if is_unused { change.min(-0.5) } else { change };
        self.window = (self.window + gain * change).max(claim * estimator.peak() / 2.0 + additive);
    }
}
