//! What a store does for a concurrency limit: it leases slots to the instances.

use std::collections::HashMap;
use std::pin::Pin;
use std::time::Duration;

use tower_weir_core::{Nanos, nanos};

/// Slots that their holder has not reported for this long are free again.
pub const SLOT_LEASE: Duration = Duration::from_secs(24);

/// One holder's report on one key. It states a total, not a change, so the next report mends
/// whatever a lost one left wrong.
#[derive(Clone, Copy, Debug)]
pub struct SlotReport<'a> {
    /// The limit's name.
    pub rule: &'a str,
    /// The digest of the key.
    pub key: u64,
    /// A random number that stands for the layer on this instance.
    pub holder: u64,
    /// The slots that it holds now, whose lease this renews.
    pub held: u32,
    /// How many more it asks for.
    pub wanted: u32,
    /// The most that all holders together may have.
    pub max: u32,
}

/// How many of the wanted slots the store has granted, or `None` if it did not answer.
pub type SlotGrant = Pin<Box<dyn Future<Output = Option<u32>> + Send>>;

/// The in-memory store's leases: for each key and holder, a count and when it expires. Redis keeps
/// the same in `slots.lua`.
#[derive(Debug, Default)]
pub(super) struct SlotLeases(HashMap<u64, HashMap<u64, (u32, Nanos)>>);

impl SlotLeases {
    pub(super) fn report(&mut self, report: SlotReport<'_>, now: Nanos) -> u32 {
        let SlotReport { rule: _, key, holder, held, wanted, max } = report;
        let holders = self.0.entry(key).or_default();
        holders.retain(|&other, &mut (_, expires)| other != holder && expires > now);
        let taken = holders.values().fold(held, |sum, &(count, _)| sum.saturating_add(count));
        let granted = wanted.min(max.saturating_sub(taken));
        if held + granted > 0 {
            holders.insert(holder, (held + granted, now + nanos(SLOT_LEASE)));
        } else if holders.is_empty() {
            self.0.remove(&key);
        }
        granted
    }
}
