//! A histogram of latencies.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::{Nanos, nanos};

/// Each doubling of latency is split into 2^4 equal buckets, as in HdrHistogram. The middle of a
/// bucket is then within 1/32 of any latency in it.
const SUB_BUCKET_BITS: u32 = 4;

/// A histogram of latencies.
///
/// ```
/// # use std::time::Duration;
/// # use tower_weir_core::Latencies;
/// let mut latencies = Latencies::default();
/// latencies.record(Duration::from_millis(261), 1);
/// assert_eq!(latencies.quantile(0.99).map(|p99| p99.as_millis()), Some(264));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Latencies {
    /// How many fell at or under each of [`BOUNDS`](Self::BOUNDS) and over the one before it.
    /// The last count is of those over every bound.
    pub counts: [u64; Latencies::BOUNDS.len() + 1],
    /// Their sum.
    pub total: Duration,
    /// The same latencies in log-linear buckets, for quantiles. The key is a bucket's middle.
    fine: BTreeMap<Nanos, u64>,
}

impl Latencies {
    /// The upper ends of the buckets.
    pub const BOUNDS: [Duration; 17] = [
        Duration::from_micros(100),
        Duration::from_micros(250),
        Duration::from_micros(500),
        Duration::from_millis(1),
        Duration::from_micros(2_500),
        Duration::from_millis(5),
        Duration::from_millis(10),
        Duration::from_millis(25),
        Duration::from_millis(50),
        Duration::from_millis(100),
        Duration::from_millis(250),
        Duration::from_millis(500),
        Duration::from_secs(1),
        Duration::from_millis(2_500),
        Duration::from_secs(5),
        Duration::from_secs(10),
        Duration::from_secs(30),
    ];

    /// Counts a latency `count` times.
    pub fn record(&mut self, latency: Duration, count: u32) {
        self.counts[Self::BOUNDS.partition_point(|&bound| bound < latency)] += u64::from(count);
        self.total = self.total.saturating_add(latency.saturating_mul(count));
        *self.fine.entry(middle_of_bucket(nanos(latency))).or_default() += u64::from(count);
    }

    /// How many there are.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// The latency that this share of them, from 0 to 1, do not exceed. It is within 3.2%.
    pub fn quantile(&self, share: f64) -> Option<Duration> {
        let rank = (share * self.count() as f64).ceil() as u64;
        let mut so_far = 0;
        self.fine.iter().find_map(|(&latency, count)| {
            so_far += count;
            (so_far >= rank).then(|| Duration::from_nanos(latency))
        })
    }

    /// Adds another histogram's latencies to these.
    pub fn merge(&mut self, other: &Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(count, more)| *count += more);
        self.total = self.total.saturating_add(other.total);
        for (&latency, count) in &other.fine {
            *self.fine.entry(latency).or_default() += count;
        }
    }

    /// Those that were recorded after `earlier`, an older copy of this histogram.
    pub fn since(&self, earlier: &Self) -> Self {
        let fine = self.fine.iter().map(|(latency, count)| {
            (*latency, count.saturating_sub(earlier.fine.get(latency).copied().unwrap_or(0)))
        });
        Self {
            counts: std::array::from_fn(|i| self.counts[i].saturating_sub(earlier.counts[i])),
            total: self.total.saturating_sub(earlier.total),
            fine: fine.filter(|&(_, count)| count > 0).collect(),
        }
    }
}

fn middle_of_bucket(latency: Nanos) -> Nanos {
    let width = 1 << latency.max(1).ilog2().saturating_sub(SUB_BUCKET_BITS);
    (latency & !(width - 1)) + width / 2
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_latency_is_given_back_within_a_thirty_second() {
        for latency in (0..64).flat_map(|bits| [1 << bits, (1 << bits) / 7 * 9, u64::MAX >> bits]) {
            assert!(middle_of_bucket(latency).abs_diff(latency) <= latency / 32, "{latency}");
        }
    }

    #[test]
    fn quantiles_are_of_the_interval_alone() {
        let mut latencies = Latencies::default();
        assert_eq!(latencies.quantile(0.5), None);
        latencies.record(Duration::from_secs(9), 1_000);
        let earlier = latencies.clone();
        latencies.record(Duration::from_millis(10), 98);
        latencies.record(Duration::from_millis(261), 2);
        let lately = latencies.since(&earlier);
        let millis = [0.5, 0.98, 0.99].map(|share| lately.quantile(share).unwrap().as_millis());
        assert_eq!(millis, [10, 10, 264]);
        assert_eq!(lately.counts[6], 98, "a bound belongs to its own bucket");
    }
}
