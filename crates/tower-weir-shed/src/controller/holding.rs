//! The window of a route whose callers come to no harm.
//!
//! It is several times what the route has needed, so it holds requests back only when something
//! changes. It then grows as in TCP's slow start, for as long as more concurrency costs no latency.

use super::constants::*;
use super::estimator::{Estimator, Sample};
use super::inputs::Context;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Holding {
    /// The slots that have been added while requests waited.
    growth: f64,
}

impl Holding {
    pub(super) fn window(&self, estimator: &Estimator) -> f64 {
        if estimator.is_surging() {
            TIGHT_HEADROOM * estimator.peak() + self.growth + ADDITIVE
        } else {
            HEADROOM * estimator.peak() + self.growth + INITIAL_WINDOW
        }
    }

    pub(super) fn decay(&mut self, sample: Sample) {
        self.growth /= sample.drift;
    }

    /// Grows or shrinks a full window by an answer.
    pub(super) fn adjust(
        &mut self,
        cx: &Context,
        estimator: &Estimator,
        sample: Sample,
        mean_age: f64,
    ) {
        // If requests were as slow before the window filled, then the crowd is not the cause.
        let is_overload_likely = estimator.is_surging() || cx.peers.any_shedding;
        let uncrowded = if is_overload_likely { 0.0 } else { estimator.uncrowded() };
        let acceptable = (SLOW * estimator.baseline()).max(CROWDED * uncrowded);
        // An answer that is quicker than the requests still running says little about them.
        let credit = (sample.latency / mean_age).min(1.0);
        let max_change = if estimator.recent() > acceptable { 0.0 } else { FAST_GROWTH * credit };
        // At half of what is acceptable, this comes to `FAST_GROWTH`.
        let change = 2.0 * FAST_GROWTH * (sample.weight - sample.latency / acceptable);
        let change = change.clamp(-FEW_SAMPLES, max_change);
        self.growth = (self.growth + change).max(0.0) + SLOW_GROWTH * sample.weight;
    }

    /// Grows a full window with time, for when too few answers come to grow it.
    ///
    /// `quiet` is how long ago a request last arrived or ended.
    pub(super) fn pass_time(
        &mut self,
        cx: &Context,
        estimator: &Estimator,
        in_flight: f64,
        elapsed: f64,
        quiet: f64,
    ) {
        let queued = cx.queued as f64;
        if cx.queued == 0 {
            return;
        }
        let period = if quiet > cx.oldest_wait / 2.0 && !estimator.is_slow() {
            // A burst has ended. On a slow route a short silence is usual, unless many are waiting.
            BURST_DOUBLING.max(2.0 * SLOW * estimator.baseline() / queued)
        } else if STALL * estimator.throughput() < in_flight {
            STARTUP.max(STALL * estimator.baseline())
        } else {
            return;
        };
        let doublings = elapsed.min(cx.oldest_wait) / period;
        self.growth += (in_flight * (doublings.exp2() - 1.0)).min(queued);
    }
}
