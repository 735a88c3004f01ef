//! Services drawn at random, so that a shedder cannot be fitted to a list of scenarios.
//!
//! A seed gives one [`Service`]. Even seeds are healthy, and odd ones are overloaded for a while.

mod service;
mod traffic;
mod verdict;

pub use self::service::Service;
pub use self::verdict::{Summary, Verdict};
