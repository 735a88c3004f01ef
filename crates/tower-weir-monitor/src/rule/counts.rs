//! What a rule counted over an interval.

use std::array;
use std::cmp::Reverse;
use std::time::Duration;

use tower_weir_core::{Gauges, Latencies, Reason, Stats};

#[derive(Default)]
pub(crate) struct Counts {
    pub(crate) admitted: u64,
    pub(crate) would_refuse: u64,
    pub(crate) delayed: u64,
    /// Refusals that no open breaker, shedding or outage accounts for. Those have their own alerts.
    pub(crate) unexplained: u64,
    refused: [u64; Reason::ALL.len()],
    latencies: [u64; Latencies::BOUNDS.len() + 1],
    elapsed: Duration,
}

impl Counts {
    pub(crate) fn between(before: &Stats, now: &Stats, elapsed: Duration, shedding: bool) -> Self {
        let refused_for = |reason| now.refused_for(reason) - before.refused_for(reason);
        let explained = refused_for(Reason::CircuitOpen) + refused_for(Reason::StoreUnavailable);
        Self {
            admitted: now.admitted - before.admitted,
            would_refuse: now.would_refuse - before.would_refuse,
            delayed: now.delayed - before.delayed,
            unexplained: if shedding { 0 } else { now.refused - before.refused - explained },
            refused: array::from_fn(|i| refused_for(Reason::ALL[i])),
            latencies: array::from_fn(|i| now.latencies.counts[i] - before.latencies.counts[i]),
            elapsed,
        }
    }

    pub(crate) fn plus(self, other: &Self) -> Self {
        Self {
            admitted: self.admitted + other.admitted,
            would_refuse: self.would_refuse + other.would_refuse,
            delayed: self.delayed + other.delayed,
            unexplained: self.unexplained + other.unexplained,
            refused: array::from_fn(|i| self.refused[i] + other.refused[i]),
            latencies: array::from_fn(|i| self.latencies[i] + other.latencies[i]),
            elapsed: self.elapsed + other.elapsed,
        }
    }

    pub(crate) fn refused(&self) -> u64 {
        self.refused.iter().sum()
    }

    pub(crate) fn requests(&self) -> u64 {
        self.admitted + self.refused()
    }

    /// The reasons that occurred, with their counts, commonest first.
    pub(crate) fn reasons(&self) -> Vec<(Reason, u64)> {
        let all = Reason::ALL.iter().copied().zip(self.refused);
        let mut reasons: Vec<_> = all.filter(|&(_, count)| count > 0).collect();
        reasons.sort_by_key(|&(_, count)| Reverse(count));
        reasons
    }

    pub(crate) fn per_second(&self, count: u64) -> f64 {
        if count == 0 { 0.0 } else { count as f64 / self.elapsed.as_secs_f64() }
    }

    /// A quantile of latency in milliseconds, interpolated within its bucket as Prometheus does.
    pub(crate) fn latency(&self, quantile: f64) -> Option<f64> {
        let mut rank = quantile * self.latencies.iter().sum::<u64>() as f64;
        let mut low = 0.0;
        for (bucket, &count) in self.latencies.iter().enumerate() {
            let high = Latencies::BOUNDS.get(bucket).map_or(low, |bound| bound.as_secs_f64() * 1e3);
            if count > 0 && rank <= count as f64 {
                return Some(low + (high - low) * rank / count as f64);
            }
            (rank, low) = (rank - count as f64, high);
        }
        None
    }
}

/// One second of a rule's charts.
pub(crate) struct ChartPoint {
    /// In the order of [`SERIES`](Self::SERIES). NaN stands for no value.
    pub(crate) values: [f32; Self::SERIES.len()],
    pub(crate) state: Option<&'static str>,
}

impl ChartPoint {
    pub(crate) const SERIES: [&str; 10] = [
        "admitted",
        "refused",
        "wouldRefuse",
        "delayed",
        "p50",
        "p99",
        "inFlight",
        "queued",
        "limit",
        "keys",
    ];

    pub(crate) fn new(counts: &Counts, gauges: &Gauges) -> Self {
        let values = [
            Some(counts.per_second(counts.admitted)),
            Some(counts.per_second(counts.refused())),
            Some(counts.per_second(counts.would_refuse)),
            Some(counts.per_second(counts.delayed)),
            counts.latency(0.5),
            counts.latency(0.99),
            gauges.in_flight.map(|count| count as f64),
            gauges.queued.map(|count| count as f64),
            gauges.limit,
            gauges.keys.map(|count| count as f64),
        ];
        Self { values: values.map(|value| value.unwrap_or(f64::NAN) as f32), state: gauges.state }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_fall_inside_their_buckets() {
        let mut counts = Counts::default();
        assert_eq!(counts.latency(0.5), None);
        counts.latencies[6] = 80; // 5 to 10 ms
        counts.latencies[9] = 20; // 50 to 100 ms
        assert_eq!(counts.latency(0.4), Some(7.5));
        assert_eq!(counts.latency(0.9), Some(75.0));
        counts.latencies[Latencies::BOUNDS.len()] = 100;
        assert_eq!(counts.latency(0.99), Some(30_000.0));
    }
}
