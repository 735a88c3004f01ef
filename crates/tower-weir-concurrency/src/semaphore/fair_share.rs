//! Keeping the last slots of a large limit from the tenant that holds the rest.
//!
//! The more slots a tenant holds, the more must be free for it to take another. This is the
//! dynamic threshold with which switches share packet buffers among ports (Choudhury and Hahne,
//! 1998). It needs no estimate of how many tenants there are, and a tenant that holds few slots
//! can always take the last one.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use tower_weir_core::key::KeyId;

/// Any tenant may hold this many counted slots.
const GUARANTEED: u32 = 64;
/// Beyond that, it may hold this many more for each slot that is still free. A lone tenant can
/// therefore use at least eight ninths of the limit.
const ALPHA: u32 = 8;
/// A limit up to this usually stands for a pool, whose one client should have all of it.
const MAX_UNSHARED: u32 = 2 * GUARANTEED;

/// How many slots may be taken before anyone asks whose they are, which takes a lock.
#[inline]
pub(crate) fn uncounted_slots(slots: u32) -> u32 {
    if slots <= MAX_UNSHARED { slots } else { slots / 4 }
}

/// The counted slots of each tenant that holds any. [`KeyId::EVERYONE`] is never counted.
#[derive(Debug, Default)]
pub(super) struct FairShare(HashMap<KeyId, u32>);

impl FairShare {
    /// Whether the tenant may take one of the `free` slots.
    pub(super) fn allows(&self, tenant: KeyId, free: u32) -> bool {
        let threshold = free.saturating_mul(ALPHA).saturating_add(GUARANTEED);
        self.0.get(&tenant).is_none_or(|&held| held < threshold)
    }

    /// Counts a slot against its tenant, if the limit is one to share. Returns whose it is.
    pub(super) fn add(&mut self, tenant: KeyId, slots: u32) -> KeyId {
        if slots <= MAX_UNSHARED || tenant == KeyId::EVERYONE {
            return KeyId::EVERYONE;
        }
        *self.0.entry(tenant).or_default() += 1;
        tenant
    }

    pub(super) fn remove(&mut self, tenant: KeyId) {
        if let Entry::Occupied(mut held) = self.0.entry(tenant) {
            *held.get_mut() -= 1;
            if *held.get() == 0 {
                held.remove();
            }
        }
    }
}
