//! Limits that several instances share, and what a [`Store`] for them must do.
//!
//! A request that this instance cannot decide becomes a [`Question`]. The store gathers questions
//! in a [`Batch`], runs each [`Errand`] atomically on its own clock, and hands back an [`Answer`].
//! Apps need only [`Sharing`] and [`OnOutage`].

mod account;
mod admit;
mod complete;
mod digest;
mod errand;
mod lease;
mod limiter;
mod member;
mod outage;
mod pending;
mod shape;
mod terms;

use std::fmt::Debug;
use std::sync::{Arc, Weak};

use tower_weir_core::BuildError;

pub(crate) use self::digest::Digest;
pub use self::errand::{Answer, Batch, Errand, Question, Step, Verdict};
pub(crate) use self::limiter::{Setup, SharedLimiter};
pub use self::member::Member;
pub use self::outage::OnOutage;
pub(crate) use self::pending::Asked;
pub use self::shape::{Count, Shape};
use crate::{Algorithm, Limits};

/// Where instances keep their counts. No method may block, or complete an errand before it returns.
pub trait Store: Debug + Send + Sync + 'static {
    /// Takes a question, to answer or drop within the store's timeout.
    fn ask(&self, question: Question<'_>) -> Result<(), Unasked>;

    /// Whether the place that holds `key` is not known to be down.
    fn reaches(&self, key: u64) -> bool;

    /// Looks after a member for as long as it lives.
    fn enrol(&self, member: Weak<Member>);
}

/// Why a [`Store`] did not take a question.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unasked {
    /// It cannot be reached.
    Down,
    /// Too many questions are waiting for their answers.
    Full,
}

/// A store and a way to use it, for [`RateLimitBuilder::shared`](crate::RateLimitBuilder::shared).
#[derive(Clone, Debug)]
#[must_use]
pub struct Sharing {
    store: Arc<dyn Store>,
    leased: bool,
    on_outage: OnOutage,
    instances: u64,
}

impl Sharing {
    /// The store decides each request. `instances` is assumed until the store has counted them.
    pub fn exact(store: Arc<dyn Store>, instances: u64) -> Self {
        Self { store, leased: false, on_outage: OnOutage::default(), instances }
    }

    /// Each instance pays for a small batch ahead, and decides from that.
    pub fn leased(self) -> Self {
        Self { leased: true, ..self }
    }

    /// What this limit does while the store cannot be reached.
    pub fn on_outage(self, on_outage: OnOutage) -> Self {
        Self { on_outage, ..self }
    }

    /// Reports the first limit that cannot be shared in this way.
    pub(crate) fn check(&self, limits: &Limits) -> Result<(), BuildError> {
        limits.iter().try_for_each(|limit| {
            let (verb, remedy) = match limit.algorithm() {
                Algorithm::CalendarMonth { .. }
                | Algorithm::SmoothBursty { .. }
                | Algorithm::SmoothWarmUp { .. } => {
                    ("shared", "use a token bucket, a leaky bucket or a window")
                }
                Algorithm::LeakyBucket { .. } | Algorithm::SlidingWindow { .. } if self.leased => {
                    ("leased", "share it in exact mode, or use a token bucket or a fixed window")
                }
                _ => return Ok(()),
            };
            let name = limit.algorithm().name();
            Err(BuildError::new("shared", format!("a {name} limit cannot be {verb}: {remedy}")))
        })
    }
}
