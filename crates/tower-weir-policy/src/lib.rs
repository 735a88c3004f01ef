//! A policy file turned into the layers of [tower-weir](https://docs.rs/tower-weir). Apps use it
//! through the `policy` feature of `tower-weir`.
//!
//! Each table of the file is built into an ordinary layer. [`PolicyLayer`] is one more guard, which
//! asks the layers that match a request and holds all their permits as one.
//!
//! `tables` builds the layers, `version` gathers them into a `rule_set` that requests go through,
//! and `reload` swaps one version for the next.

mod builder;
mod callers;
mod exempt;
mod layer;
mod lint;
mod permit;
mod reload;
mod rule;
mod rule_set;
mod tables;
mod version;

pub use builder::PolicyBuilder;
pub use layer::{Policy, PolicyGuard, PolicyHandle, PolicyLayer, Prepared};
pub use permit::PolicyPermit;
pub use rule::Rule;
pub use rule_set::RateLimitsOnly;
pub use tables::dry_run::{DryRun, Verdict};
