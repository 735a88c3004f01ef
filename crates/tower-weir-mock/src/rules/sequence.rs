//! How far each resource has got in a rule's list of responses.

use std::hash::BuildHasher;

use foldhash::quality::RandomState;
use indexmap::IndexMap;
use parking_lot::Mutex;
use tower_weir_config::Match;

/// For one rule. Past this, the older half start again.
const MAX_SEQUENCES: usize = 10_000;

/// Positions by a hash of the path's parameters, so that `/jobs/1` and `/jobs/2` each have their
/// own. A rule without parameters has one sequence.
#[derive(Default)]
pub(super) struct Positions(Mutex<IndexMap<u64, usize, RandomState>>);

impl Positions {
    /// Returns this request's position in its sequence, from 0.
    pub(super) fn advance(&self, rule: &Match, path: &str) -> usize {
        let names = rule.patterns().iter().flat_map(|pattern| pattern.names());
        let values: Vec<_> = names.map(|name| rule.param(path, name)).collect();
        let mut positions = self.0.lock();
        let key = positions.hasher().hash_one(values);
        if positions.len() >= MAX_SEQUENCES && !positions.contains_key(&key) {
            positions.drain(..MAX_SEQUENCES / 2);
        }
        let next = positions.entry(key).or_default();
        std::mem::replace(next, next.saturating_add(1))
    }

    pub(super) fn clear(&self) {
        self.0.lock().clear();
    }
}
