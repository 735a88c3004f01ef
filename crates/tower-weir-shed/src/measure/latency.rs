//! Latency, summed up in the two ways that the controller needs.
//!
//! The arithmetic mean goes into Little's law. Comparisons use the mean of logarithms, which a
//! long tail or a mix of cheap and costly requests disturbs far less.

/// Latencies below this many seconds differ only by the noise of timers and schedulers.
const RESOLUTION: f64 = 100e-6;

/// A summary of latency samples, in seconds.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Latency {
    pub(crate) mean: f64,
    /// Variance over squared mean.
    pub(crate) spread: f64,
    log_mean: f64,
    log_variance: f64,
    pub(crate) samples: f64,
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

    /// Whether this is `factor` times slower than `other` even after two standard errors.
    pub(crate) fn exceeds(&self, factor: f64, other: &Self) -> bool {
        self.log_mean - other.log_mean > factor.ln() + 2.0 * self.error_against(other)
    }

    /// Whether this is slower than `other` beyond reasonable doubt.
    pub(crate) fn surely_exceeds(&self, other: &Self) -> bool {
        self.log_mean - other.log_mean > (3.0 * self.error_against(other)).max(0.3)
    }

    fn error_against(&self, other: &Self) -> f64 {
        // A small sample that missed the costly requests looks both quick and steady.
        let other_variance = other.log_variance.max(self.log_variance);
        (self.log_variance / self.samples + other_variance / other.samples).sqrt()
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
        };
    }
}

/// Running sums of latency samples.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Samples {
    count: f64,
    sum: f64,
    squares: f64,
    logs: f64,
    log_squares: f64,
}

impl Samples {
    pub(crate) fn add(&mut self, seconds: f64) {
        let seconds = seconds.max(RESOLUTION);
        let log = seconds.ln();
        self.count += 1.0;
        self.sum += seconds;
        self.squares += seconds * seconds;
        self.logs += log;
        self.log_squares += log * log;
    }

    pub(crate) fn count(&self) -> f64 {
        self.count
    }

    /// Scales the weight of the samples so far by `keep`.
    pub(crate) fn fade(&mut self, keep: f64) {
        let Self { count, sum, squares, logs, log_squares } = self;
        for sum in [count, sum, squares, logs, log_squares] {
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
            }
        })
    }
}
