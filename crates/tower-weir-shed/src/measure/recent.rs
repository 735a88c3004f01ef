//! A moving summary of the last requests to end.

use super::Sample;
use super::latency::Samples;
use super::round::Reading;

/// About how many requests the summary remembers.
const MEMORY: f64 = 16.0;

#[derive(Debug, Default)]
pub(super) struct Recent {
    samples: Samples,
    levels: f64,
}

impl Recent {
    pub(super) fn add(&mut self, Sample { latency, level, lost }: Sample) {
        let keep = 1.0 - 1.0 / MEMORY;
        self.samples.fade(keep);
        self.samples.add(latency, lost);
        self.levels = keep * self.levels + level;
    }

    /// Takes back requests that were counted as in flight, but turned out to be idle.
    pub(super) fn lower_levels(&mut self, by: f64) {
        let count = self.samples.count();
        self.levels = (self.levels - by * count).max(count);
    }

    pub(super) fn reading(&self) -> Option<Reading> {
        let latency = self.samples.latency()?;
        Some(Reading { latency, level: self.levels / latency.samples, waited: 0.0 })
    }
}
