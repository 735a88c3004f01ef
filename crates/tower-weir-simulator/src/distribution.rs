//! Drawing from distributions, and summing them up.

use std::f64::consts::TAU;

use fastrand::Rng;

/// The seconds to the next arrival of a Poisson process.
pub fn next_gap(random: &mut Rng, per_second: f64) -> f64 {
    -(1.0 - random.f64()).ln() / per_second
}

/// A log-normal number whose mean is 1.
pub fn log_normal(random: &mut Rng, sigma: f64) -> f64 {
    let normal = (2.0 * next_gap(random, 1.0)).sqrt() * (TAU * random.f64()).cos();
    (sigma * normal - sigma * sigma / 2.0).exp()
}

/// A number in this range that is as likely to fall in any doubling of it as in another.
pub fn log_uniform(random: &mut Rng, from: f64, to: f64) -> f64 {
    from * (to / from).powf(random.f64())
}

/// The value that this share of the values are under, or zero if there are none.
pub fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_unstable_by(f64::total_cmp);
    values.get((values.len() as f64 * share) as usize).copied().unwrap_or(0.0)
}
