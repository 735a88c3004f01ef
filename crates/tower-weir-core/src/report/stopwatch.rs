//! Timing one request.

use std::sync::Arc;

use crate::{Nanos, Reporter};

/// Times a request for a layer's latencies. Dropping it records nothing.
#[derive(Debug)]
pub struct Stopwatch {
    reporter: Arc<Reporter>,
    lap: Lap,
}

/// The start of a timing. As it has nothing to drop, it can stay in registers across a call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lap {
    started: Nanos,
    stands_for: u32,
}

impl Reporter {
    /// A running stopwatch, if the next request is one to time.
    #[inline]
    pub fn stopwatch(self: &Arc<Self>) -> Option<Stopwatch> {
        self.lap().map(|lap| lap.on(self))
    }

    #[inline(always)]
    pub(crate) fn lap(&self) -> Option<Lap> {
        let stands_for = self.pick_for_timing()?;
        Some(Lap { started: self.clock().now(), stands_for })
    }
}

impl Lap {
    #[inline(always)]
    pub(crate) fn on(self, reporter: &Arc<Reporter>) -> Stopwatch {
        Stopwatch { reporter: reporter.clone(), lap: self }
    }
}

impl Stopwatch {
    /// Forgets the time so far.
    pub fn restart(&mut self) {
        self.lap.started = self.reporter.clock().now();
    }

    /// Records the time.
    pub fn stop(self) {
        let latency = self.reporter.clock().now().saturating_sub(self.lap.started);
        self.reporter.record_latencies(latency, self.lap.stands_for);
    }
}
