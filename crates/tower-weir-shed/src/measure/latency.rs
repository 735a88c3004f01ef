//! Latency, summed up in the ways that the controller needs.
//!
//! The arithmetic mean goes into Little's law. Comparisons use the mean of logarithms, which a
//! long tail disturbs far less, and where costs are mixed the lower [`Quartile`] as well.

use super::quartile::Quartile;

/// Latencies below this many seconds differ only by the noise of timers and schedulers.
pub(super) const RESOLUTION: f64 = 100e-6;
/// How many standard deviations the lower quartile of a normal distribution lies below its mean.
const NORMAL_QUARTILE: f64 = 0.674;

/// A summary of latency samples, in seconds.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Latency {
    pub(crate) mean: f64,
    /// Variance over squared mean.
    pub(crate) spread: f64,
    log_mean: f64,
    log_variance: f64,
    pub(crate) samples: f64,
    /// The share of requests that were late and never answered.
    pub(crate) lost: f64,
    /// Their share of the time for which requests held slots.
    pub(crate) wasted: f64,
    quartile: Option<Quartile>,
}

impl Latency {
    /// The standard error of the mean, as a share of it.
    pub(crate) fn error(&self) -> f64 {
        (self.spread / self.samples).sqrt()
    }

    /// Whether requests commonly differ by a factor of ten.
    pub(crate) fn is_varied(&self) -> bool {
        self.log_variance > 1.0
    }

    /// The geometric mean.
    pub(crate) fn typical(&self) -> f64 {
        self.log_mean.exp()
    }

    /// A latency that these samples make very unlikely.
    pub(crate) fn improbable(&self) -> f64 {
        (self.log_mean + 4.0 * self.log_variance.sqrt()).exp()
    }

    /// How many times slower than `other` a typical request is.
    pub(crate) fn ratio_to(&self, other: &Self) -> f64 {
        (self.log_mean - other.log_mean).exp()
    }

    /// The same for a quick request. In a sudden crowd the quick ones end first, so the typical
    /// answer looks hardly slower although each is.
    pub(crate) fn quick_ratio_to(&self, other: &Self) -> f64 {
        (self.log_quick() - other.log_quick()).exp()
    }

    fn log_quick(&self) -> f64 {
        let fitted = || self.log_mean - NORMAL_QUARTILE * self.log_variance.sqrt();
        self.quartile.map_or_else(fitted, |quartile| quartile.log)
    }

    /// Whether this is `factor` times slower than `other` even after two standard errors.
    pub(crate) fn exceeds(&self, factor: f64, other: &Self) -> bool {
        self.log_ratios_to(other).any(|(ratio, error)| ratio > factor.ln() + 2.0 * error)
    }

    /// Whether this is slower than `other` beyond reasonable doubt.
    pub(crate) fn surely_exceeds(&self, other: &Self) -> bool {
        self.log_ratios_to(other).any(|(ratio, error)| ratio > (3.0 * error).max(0.3))
    }

    /// Each estimate of how much slower than `other` this is, with its standard error.
    fn log_ratios_to(&self, other: &Self) -> impl Iterator<Item = (f64, f64)> {
        // A small sample that missed the costly requests looks both quick and steady.
        let error = |ours: f64, theirs: f64| {
            (ours / self.samples + theirs.max(ours) / other.samples).sqrt()
        };
        let by_mean =
            (self.log_mean - other.log_mean, error(self.log_variance, other.log_variance));
        let are_varied = self.is_varied() || other.is_varied();
        let by_quartile = (self.quartile.zip(other.quartile).filter(|_| are_varied))
            .map(|(ours, theirs)| (ours.log - theirs.log, error(ours.variance, theirs.variance)));
        std::iter::once(by_mean).chain(by_quartile)
    }

    /// The share that was lost, of the requests that are answered when latency is `usual`.
    pub(crate) fn lost_beyond(&self, usual: &Self) -> f64 {
        share_beyond(self.lost, usual.lost)
    }

    /// The share that was wasted, of the time that is put to use when latency is `usual`.
    pub(crate) fn wasted_beyond(&self, usual: &Self) -> f64 {
        share_beyond(self.wasted, usual.wasted)
    }

    /// Moves towards `other` by its share of the samples, and by at least `least_weight`.
    pub(crate) fn blend(&mut self, other: &Self, least_weight: f64) {
        let weight = (other.samples / (other.samples + self.samples)).max(least_weight);
        let mix = |old: f64, new: f64| old + weight * (new - old);
        *self = Self {
            mean: mix(self.mean, other.mean),
            spread: mix(self.spread, other.spread),
            log_mean: mix(self.log_mean, other.log_mean),
            log_variance: mix(self.log_variance, other.log_variance),
            samples: 1.0 / ((1.0 - weight).powi(2) / self.samples + weight.powi(2) / other.samples),
            lost: mix(self.lost, other.lost),
            wasted: mix(self.wasted, other.wasted),
            quartile: self.quartile.into_iter().chain(other.quartile).reduce(|old, new| Quartile {
                log: mix(old.log, new.log),
                variance: mix(old.variance, new.variance),
            }),
        };
    }

    pub(super) fn with_quartile_of(self, latencies: &mut [f64]) -> Self {
        Self { quartile: Quartile::of(latencies), ..self }
    }
}

/// To lose more than half is never usual.
fn share_beyond(share: f64, usual: f64) -> f64 {
    let usual = usual.min(0.5);
    ((share - usual) / (1.0 - usual)).max(0.0)
}

/// Running sums of latency samples.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Samples {
    count: f64,
    sum: f64,
    squares: f64,
    logs: f64,
    log_squares: f64,
    lost: f64,
    lost_time: f64,
}

impl Samples {
    pub(crate) fn add(&mut self, seconds: f64, lost: bool) {
        let seconds = seconds.max(RESOLUTION);
        let log = seconds.ln();
        self.count += 1.0;
        self.sum += seconds;
        self.squares += seconds * seconds;
        self.logs += log;
        self.log_squares += log * log;
        self.lost += f64::from(lost);
        self.lost_time += f64::from(lost) * seconds;
    }

    pub(crate) fn count(&self) -> f64 {
        self.count
    }

    /// Scales the weight of the samples so far by `keep`.
    pub(crate) fn fade(&mut self, keep: f64) {
        let Self { count, sum, squares, logs, log_squares, lost, lost_time } = self;
        for sum in [count, sum, squares, logs, log_squares, lost, lost_time] {
            *sum *= keep;
        }
    }

    pub(crate) fn latency(&self) -> Option<Latency> {
        (self.count > 0.0).then(|| {
            let (mean, log_mean) = (self.sum / self.count, self.logs / self.count);
            Latency {
                mean,
                spread: (self.squares / self.count / (mean * mean) - 1.0).max(0.0),
                log_mean,
                log_variance: (self.log_squares / self.count - log_mean * log_mean).max(0.0),
                samples: self.count,
                lost: self.lost / self.count,
                wasted: self.lost_time / self.sum,
                quartile: None,
            }
        })
    }
}
