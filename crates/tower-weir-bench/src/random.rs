//! The distributions of arrivals and of service times.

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
