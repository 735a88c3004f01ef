//! A moving summary of the last requests to end.

use super::latency::Samples;
use super::round::Reading;

/// About how many requests the summary remembers.
const MEMORY: f64 = 16.0;

#[derive(Debug, Default)]
pub(super) struct Recent {
    samples: Samples,
    levels: f64,
    lost: f64,
    lost_time: f64,
}

impl Recent {
    pub(super) fn add(&mut self, latency: f64, level: f64, lost: bool) {
        let keep = 1.0 - 1.0 / MEMORY;
        self.samples.fade(keep);
        self.samples.add(latency);
        self.levels = keep * self.levels + level;
        self.lost = keep * self.lost + f64::from(lost);
        self.lost_time = keep * self.lost_time + f64::from(lost) * latency;
    }

    /// Takes back requests that were counted as in flight, but turned out to be idle.
    pub(super) fn lower_levels(&mut self, by: f64) {
        let count = self.samples.count();
        self.levels = (self.levels - by * count).max(count);
    }

    pub(super) fn reading(&self) -> Option<Reading> {
        let latency = self.samples.latency()?;
        let (level, lost) = (self.levels / latency.samples, self.lost / latency.samples);
        let wasted = self.lost_time / (latency.mean * latency.samples);
        Some(Reading { latency, level, lost, wasted, waited: 0.0 })
    }
}
