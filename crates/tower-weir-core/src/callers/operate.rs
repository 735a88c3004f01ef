//! What an operator can ask of a guard, whatever its type.

use std::pin::Pin;
use std::time::Duration;

use crate::key::KeyRecord;
use crate::{BreakerState, Refusal};

/// An answer that may have to come from a shared store.
pub type Pending<'a, T> = Pin<Box<dyn Future<Output = Result<T, Refusal>> + Send + 'a>>;

/// The operations that depend on the kind of guard. Each returns `None` where it does not apply.
pub trait Operable: Sync {
    /// What a key has used.
    fn usage<'a>(&'a self, _key: &'a KeyRecord) -> Option<Pending<'a, KeyUsage>> {
        None
    }

    /// Forgets what a key has used.
    fn reset<'a>(&'a self, _key: &'a KeyRecord) -> Option<Pending<'a, ()>> {
        None
    }

    /// Forces a breaker's state, or with `None` stops forcing it.
    fn force(&self, _state: Option<BreakerState>) -> Option<()> {
        None
    }
}

/// For a guard to which none of them applies.
impl Operable for () {}

/// What a key has used of a rule.
#[derive(Clone, Debug, Default)]
pub struct KeyUsage {
    /// The plan that it is on.
    pub plan: Option<String>,
    /// One for each limit.
    pub limits: Vec<LimitUsage>,
}

/// What a key has used of one limit.
#[derive(Clone, Debug)]
pub struct LimitUsage {
    /// The limit in words, such as `1000/month`.
    pub limit: String,
    /// The units that count against it now.
    pub used: u64,
    /// The most that may count at once.
    pub quota: u64,
    /// The units that it would admit now.
    pub remaining: u64,
    /// The time until there are more, if that is known.
    pub resets_in: Option<Duration>,
}
