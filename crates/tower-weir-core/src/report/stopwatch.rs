//! Timing one request.

use std::sync::Arc;

use crate::{Nanos, Reporter};

/// Times a request for a layer's latencies. Dropping it records nothing.
#[derive(Debug)]
pub struct Stopwatch {
    reporter: Arc<Reporter>,
    started: Nanos,
    stands_for: u32,
}

impl Reporter {
    /// A running stopwatch, if the next request is one to time.
    #[inline]
    pub fn stopwatch(self: &Arc<Self>) -> Option<Stopwatch> {
        let stands_for = self.pick_for_timing()?;
        Some(Stopwatch { reporter: self.clone(), started: self.clock().now(), stands_for })
    }
}

impl Stopwatch {
    /// Forgets the time so far.
    pub fn restart(&mut self) {
        self.started = self.reporter.clock().now();
    }

    /// Records the time.
    pub fn stop(self) {
        let latency = self.reporter.clock().now().saturating_sub(self.started);
        self.reporter.record_latencies(latency, self.stands_for);
    }
}
