//! Timing one request.

use std::sync::Arc;

use crate::{Nanos, Reporter};

/// Times a request for a layer's latencies. Dropping it records nothing.
#[derive(Debug)]
pub struct Stopwatch {
    reporter: Arc<Reporter>,
    sample: Sample,
}

/// A request that was picked for timing. It is `Copy`, so it is cheaper to hold than a stopwatch.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    started: Nanos,
    /// How many requests this one stands for.
    weight: u32,
}

impl Reporter {
    /// A running stopwatch, if the next request is one to time.
    #[inline]
    pub fn stopwatch(self: &Arc<Self>) -> Option<Stopwatch> {
        self.sample().map(|sample| sample.stopwatch(self))
    }

    #[inline]
    pub(crate) fn sample(&self) -> Option<Sample> {
        let weight = self.pick_for_timing()?;
        Some(Sample { started: self.clock().now(), weight })
    }
}

impl Sample {
    #[inline]
    pub(crate) fn stopwatch(self, reporter: &Arc<Reporter>) -> Stopwatch {
        Stopwatch { reporter: reporter.clone(), sample: self }
    }
}

impl Stopwatch {
    /// Forgets the time so far.
    pub fn restart(&mut self) {
        self.sample.started = self.reporter.clock().now();
    }

    /// Records the time.
    pub fn stop(self) {
        let latency = self.reporter.clock().now().saturating_sub(self.sample.started);
        self.reporter.record_latencies(latency, self.sample.weight);
    }
}
