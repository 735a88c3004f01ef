//! The latency of the quickest quarter of requests.
//!
//! Where cheap and costly requests mix, any mean of a small sample swings with the number of costly
//! ones that it drew, and is not known until they end. The lower quartile has neither fault.

use super::latency::RESOLUTION;

/// With fewer samples, the quartile's error cannot be told.
const FEWEST: usize = 12;

#[derive(Debug, Clone, Copy)]
pub(super) struct Quartile {
    pub(super) log: f64,
    /// The square of its standard error, times the number of samples.
    pub(super) variance: f64,
}

impl Quartile {
    pub(super) fn of(latencies: &mut [f64]) -> Option<Self> {
        (latencies.len() >= FEWEST).then(|| {
            latencies.sort_unstable_by(f64::total_cmp);
            let count = latencies.len() as f64;
            let log_at = |rank: f64| latencies[rank as usize].max(RESOLUTION).ln();
            // How many samples lie below the true quartile is binomial.
            let (rank, deviation) = (count / 4.0, (count * 0.25 * 0.75).sqrt());
            // The span is four errors wide, but is itself uncertain.
            let error = (log_at(rank + 2.0 * deviation) - log_at(rank - 2.0 * deviation)) / 3.0;
            Self { log: log_at(rank), variance: error * error * count }
        })
    }
}
