//! Compiles and runs the Rust code in the manual.

#[doc = include_str!("../../docs/mocks.md")]
mod mocks {}

#[doc = include_str!("../../docs/monitoring.md")]
mod monitoring {}

#[doc = include_str!("../../docs/policy.md")]
mod policy {}

#[doc = include_str!("../../docs/redis.md")]
mod redis {}

#[doc = include_str!("../../docs/circuit-breakers.md")]
mod circuit_breakers {}

#[doc = include_str!("../../docs/clients.md")]
mod clients {}

#[doc = include_str!("../../docs/keys.md")]
mod keys {}

#[doc = include_str!("../../docs/layers.md")]
mod layers {}

#[doc = include_str!("../../docs/rate-limits.md")]
mod rate_limits {}

#[doc = include_str!("../../docs/recipes.md")]
mod recipes {}

#[doc = include_str!("../../README.md")]
mod readme {}

#[doc = include_str!("../../docs/concurrency.md")]
mod concurrency {}

#[doc = include_str!("../../docs/load-shedding.md")]
mod load_shedding {}

#[doc = include_str!("../../docs/operating.md")]
mod operating {}
