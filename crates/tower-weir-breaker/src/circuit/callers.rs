//! Whom a circuit is failing: its callers in general, or one of them.
//!
//! Memory is fixed however many addresses arrive, as only the latest callers are kept.

use std::collections::VecDeque;

use smallvec::SmallVec;
use tower_weir_core::Nanos;
use tower_weir_core::key::KeyId;

/// How many callers, and how many bad calls, are remembered.
pub(super) const SAMPLE_SIZE: usize = 32;
/// The fewest failing callers that can open a circuit for everyone. With two, a caller that fails
/// on purpose would need only one chance failure of somebody else's.
const QUORUM: usize = 3;

/// How a caller's latest call went. Each caller has one vote, however many calls it makes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Vote {
    pub(super) caller: KeyId,
    pub(super) at: Nanos,
    pub(super) failing: bool,
}

#[derive(Debug, Default)]
pub(super) struct RecentCallers {
    /// The least recently heard is replaced first (LRU).
    votes: SmallVec<[Vote; 1]>,
    /// The latest calls that failed or were slow, newest first.
    bad_calls: VecDeque<Vote>,
}

impl RecentCallers {
    pub(super) fn votes(&self) -> &[Vote] {
        &self.votes
    }

    pub(super) fn record(&mut self, vote: Vote) {
        if vote.failing {
            self.bad_calls.truncate(SAMPLE_SIZE - 1);
            self.bad_calls.push_front(vote);
        }
        if let Some(earlier) = self.votes.iter_mut().find(|each| each.caller == vote.caller) {
            *earlier = vote;
        } else if self.votes.len() < SAMPLE_SIZE {
            self.votes.push(vote);
        } else if let Some(oldest) = self.votes.iter_mut().min_by_key(|each| each.at) {
            *oldest = vote;
        }
    }

    /// Whether at least `share` of the callers are failing. Those count that were heard after
    /// `since`, or after the first of the latest `bad_calls` if that is earlier.
    pub(super) fn are_failing(&self, share: f64, since: Nanos, bad_calls: usize) -> bool {
        let since = self.bad_calls.iter().take(bad_calls).map(|call| call.at).fold(since, Ord::min);
        let votes = || self.votes.iter().filter(|vote| vote.at >= since);
        let failing = votes().filter(|vote| vote.failing).count();
        failing >= QUORUM && failing as f64 / votes().count() as f64 >= share
    }

    /// Whether this caller made at least half of the latest `bad_calls`.
    pub(super) fn is_to_blame(&self, caller: KeyId, bad_calls: usize) -> bool {
        let latest = self.bad_calls.iter().take(bad_calls);
        let sampled = latest.len();
        2 * latest.filter(|call| call.caller == caller).count() >= sampled
    }
}
