//! What a route's answers say about its latency and its throughput.

use super::constants::*;

/// An exponential moving average that is a plain mean until it has `memory` units of weight.
#[derive(Clone, Copy, Debug, Default)]
struct Mean {
    value: f64,
    weight: f64,
}

impl Mean {
    /// The value tends to the sum of the latencies over the sum of the weights, so `latency` must
    /// already be weighted.
    fn add(&mut self, latency: f64, weight: f64, memory: f64) {
        self.weight = (self.weight + weight).min(memory);
        self.value += (latency - self.value * weight) / self.weight;
    }
}

/// An answer, as the estimates count it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub(super) latency: f64,
    /// 1, or less for a quick answer.
    pub(super) weight: f64,
    /// This answer's part of a round trip's `DRIFT`, as a factor.
    pub(super) drift: f64,
}

/// Latencies, and rates.
///
/// A rate is kept as the concurrency that it would make at the baseline, which by Little's law is
/// requests a second times the baseline. That is the unit of the window. When the baseline moves,
/// the rates catch up within `RATE_MEMORY`.
#[derive(Debug, Default)]
pub(super) struct Estimator {
    baseline: Mean,
    recent: Mean,
    uncrowded: Mean,
    /// Of the requests that started by `first_until`: the first few, or the first of a costly kind.
    first: Mean,
    created_at: f64,
    first_until: f64,
    starts: u8,
    has_costly_kind: bool,
    /// The sum of all latencies, as a measure of how much is known.
    total_latency: f64,
    arrivals: f64,
    throughput: f64,
    peak: f64,
    /// About the share of recent answers that were quick: one less their mean weight.
    quick_share: f64,
}

impl Estimator {
    pub(super) fn new(now: f64) -> Self {
        Self { created_at: now, ..Self::default() }
    }

    /// The latency when nothing queues inside the service.
    pub(super) fn baseline(&self) -> f64 {
        self.baseline.value.max(MIN_BASELINE)
    }

    /// The mean latency of the last few dozen answers.
    pub(super) fn recent(&self) -> f64 {
        self.recent.value
    }

    /// The mean latency of the last few requests that started with the window under half full.
    pub(super) fn uncrowded(&self) -> f64 {
        self.uncrowded.value
    }

    /// The rate of arrivals.
    pub(super) fn arrivals(&self) -> f64 {
        self.arrivals
    }

    /// The rate of arrivals, without the share that will be answered quickly.
    pub(super) fn demand(&self) -> f64 {
        self.arrivals * (1.0 - self.quick_share)
    }

    /// The rate of answers, each by its weight.
    pub(super) fn throughput(&self) -> f64 {
        self.throughput
    }

    /// The highest that the throughput has lately been.
    pub(super) fn peak(&self) -> f64 {
        self.peak
    }

    /// Whether too little has been answered to trust the baseline.
    pub(super) fn is_starting(&self) -> bool {
        self.total_latency < STARTUP
    }

    /// Whether an answer with this latency shows that all before it were cache hits, or the
    /// quickest of a batch.
    pub(super) fn is_outweighed_by(&self, latency: f64) -> bool {
        let factor = if self.is_starting() { SLOW } else { 1.0 };
        latency > self.baseline.value && factor * latency > self.total_latency
    }

    pub(super) fn is_slow(&self) -> bool {
        self.recent() >= SLOW * self.baseline()
    }

    /// Whether latency is up and more traffic explains it.
    pub(super) fn is_surging(&self) -> bool {
        // On a quiet route a few requests in a row are no surge.
        self.peak > 0.0 && self.is_slow() && self.demand() > SURGE * self.peak + ADDITIVE
    }

    /// Whether requests take about as long without a crowd, and most are still answered in time.
    pub(super) fn is_slow_by_nature(&self, patience: f64) -> bool {
        !self.is_surging()
            && self.recent() < (CROWDED * self.uncrowded()).min(LAST_CHANCE * patience)
    }

    pub(super) fn pass_time(&mut self, elapsed: f64) {
        let decay = (-elapsed / (RATE_MEMORY * self.baseline())).exp();
        self.arrivals *= decay;
        self.throughput *= decay;
    }

    pub(super) fn on_arrival(&mut self, stands_for: u8) {
        self.arrivals += f64::from(stands_for) / RATE_MEMORY;
    }

    pub(super) fn on_start(&mut self, now: f64) {
        self.starts = self.starts.saturating_add(1);
        if f64::from(self.starts) <= FEW_SAMPLES {
            self.first_until = now;
        }
    }

    pub(super) fn on_answer(
        &mut self,
        now: f64,
        started: f64,
        latency: f64,
        stands_for: u8,
        in_flight: f64,
    ) -> Sample {
        // Cheap requests make many round trips before the first costly ones have made theirs.
        let is_first_costly = !self.has_costly_kind
            && self.total_latency > 0.0
            && now - self.created_at < 2.0 * latency
            && latency > LONG * self.baseline()
            && self.recent() < TARGET * self.baseline();
        if is_first_costly {
            self.has_costly_kind = true;
            self.first_until = now;
            self.first = Mean::default();
        }
        if is_first_costly || self.is_outweighed_by(latency) {
            self.baseline.value = latency;
            self.recent = Mean { value: latency, weight: 1.0 };
        }
        self.total_latency += latency;
        // A quick answer counts as a small fraction of one that took `QUICK` baselines.
        let quick = QUICK * self.baseline();
        let weight = (latency / quick).min(1.0).powi(2);
        let latency = latency.max(quick) * weight;
        self.quick_share += (1.0 - weight - self.quick_share) / SAMPLES;
        self.recent.add(latency, weight, SAMPLES);
        // The first answers to come are the quickest, so they make too low a baseline. The requests
        // that started with them are a fair sample, and each of those may raise it.
        if started <= self.first_until {
            self.first.add(latency, weight, SAMPLES);
            self.baseline.value =
                self.first.value.clamp(self.baseline.value, SLOW * self.baseline());
        }
        self.throughput += f64::from(stands_for) * weight / RATE_MEMORY;
        let drift = 1.0 + DRIFT * weight / (in_flight + 1.0);
        self.peak = self.throughput.max(self.peak / drift);
        Sample { latency, weight, drift }
    }

    /// A request has ended without an answer. Its latency would have been at least its age.
    pub(super) fn on_unanswered(&mut self, age: f64) {
        if age > self.recent() {
            self.recent.add(age, 1.0, SAMPLES);
        }
    }

    /// Few requests start while a window fills, so this mean has a short memory.
    pub(super) fn on_uncrowded(&mut self, sample: Sample) {
        let memory = (FEW_SAMPLES / 2.0 + self.peak).min(SAMPLES);
        self.uncrowded.add(sample.latency, sample.weight, memory);
    }

    /// While nobody is held, the baseline is the least that the recent latency has lately been.
    pub(super) fn follow_recent(&mut self, sample: Sample, in_flight: f64) {
        let next = self.recent().min(self.baseline() * sample.drift);
        // While requests pile up only the quickest are answered, so their latency proves nothing.
        let is_piling_up = in_flight >= SLOW * (self.throughput + 1.0);
        if next > self.baseline.value || !is_piling_up {
            self.baseline.value = next;
        }
    }

    /// Lets the next probes move the baseline quickly. The overload may be that requests cost more.
    pub(super) fn doubt_baseline(&mut self) {
        self.baseline.weight = FEW_SAMPLES / 2.0;
    }

    /// Learns the baseline from a request that ran during a probe. Returns the factor by which it moved.
    pub(super) fn on_probe(&mut self, sample: Sample) -> f64 {
        let before = self.baseline();
        // The service may still be doing the work of callers who have left.
        let latency = sample.latency.min(HEADROOM * before);
        // About one probe's answers are remembered, since the last of them to come are the slowest.
        self.baseline.add(
            latency,
            sample.weight,
            SAMPLES + PROBE_SHARE * PROBE_PERIOD * self.throughput,
        );
        self.baseline() / before
    }
}
