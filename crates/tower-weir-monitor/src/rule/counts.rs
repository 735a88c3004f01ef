//! What a rule counted over an interval.

use std::array;
use std::cmp::Reverse;
use std::time::Duration;

use tower_weir_core::{Gauges, Latencies, Reason, Stats};

use crate::history::{Point, Tally, millis, per_second};

#[derive(Default)]
pub(crate) struct Counts {
    pub(crate) admitted: u64,
    pub(crate) would_refuse: u64,
    pub(crate) delayed: u64,
    /// Refusals that no open breaker, shedding or outage accounts for. Those have their own alerts.
    pub(crate) unexplained: u64,
    refused: [u64; Reason::ALL.len()],
    latencies: Latencies,
    waits: Latencies,
    elapsed: Duration,
}

impl Counts {
    /// The names of a [`point`](Self::point)'s values.
    pub(crate) const SERIES: [&str; 12] = [
        "admitted",
        "refused",
        "wouldRefuse",
        "delayed",
        "p50",
        "p99",
        "waitP50",
        "waitP99",
        "inFlight",
        "queued",
        "limit",
        "keys",
    ];

    pub(crate) fn between(before: &Stats, now: &Stats, elapsed: Duration, shedding: bool) -> Self {
        let refused_for = |reason| now.refused_for(reason) - before.refused_for(reason);
        let explained = refused_for(Reason::CircuitOpen) + refused_for(Reason::StoreUnavailable);
        Self {
            admitted: now.admitted - before.admitted,
            would_refuse: now.would_refuse - before.would_refuse,
            delayed: now.delayed - before.delayed,
            unexplained: if shedding { 0 } else { now.refused - before.refused - explained },
            refused: array::from_fn(|i| refused_for(Reason::ALL[i])),
            latencies: now.latencies.since(&before.latencies),
            waits: now.waits.since(&before.waits),
            elapsed,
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
        per_second(count, self.elapsed)
    }

    pub(crate) fn point(&self, gauges: &Gauges) -> Point<{ Counts::SERIES.len() }> {
        let values = [
            Some(self.per_second(self.admitted)),
            Some(self.per_second(self.refused())),
            Some(self.per_second(self.would_refuse)),
            Some(self.per_second(self.delayed)),
            millis(self.latencies.quantile(0.5)),
            millis(self.latencies.quantile(0.99)),
            millis(self.waits.quantile(0.5)),
            millis(self.waits.quantile(0.99)),
            gauges.in_flight.map(|count| count as f64),
            gauges.queued.map(|count| count as f64),
            gauges.limit,
            gauges.keys.map(|count| count as f64),
        ];
        Point::new(values, gauges.state)
    }
}

impl Tally for Counts {
    fn merge(&mut self, other: &Self) {
        self.admitted += other.admitted;
        self.would_refuse += other.would_refuse;
        self.delayed += other.delayed;
        self.unexplained += other.unexplained;
        self.refused.iter_mut().zip(other.refused).for_each(|(count, more)| *count += more);
        self.latencies.merge(&other.latencies);
        self.waits.merge(&other.waits);
        self.elapsed += other.elapsed;
    }

    fn is_empty(&self) -> bool {
        self.requests() + self.delayed + self.latencies.count() + self.waits.count() == 0
    }
}
