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
}

impl Recent {
    pub(super) fn add(&mut self, latency: f64, level: f64, lost: bool) {
        let keep = 1.0 - 1.0 / MEMORY;
        self.samples.fade(keep);
        self.samples.add(latency);
        self.levels = keep * self.levels + level;
        self.lost = keep * self.lost + f64::from(lost);
    }

    pub(super) fn reading(&self) -> Option<Reading> {
        let latency = self.samples.latency()?;
        let (level, lost) = (self.levels / latency.samples, self.lost / latency.samples);
        Some(Reading { latency, level, lost, ..Reading::default() })
    }
}
