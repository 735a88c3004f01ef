//! Compiles and runs the Rust code in the manual.

#[doc = include_str!("../../docs/mocks.md")]
mod mocks {}

#[doc = include_str!("../../docs/monitoring.md")]
mod monitoring {}

#[doc = include_str!("../../docs/policy.md")]
mod policy {}

#[doc = include_str!("../../docs/redis.md")]
mod redis {}
