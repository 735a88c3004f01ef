//! Who is waiting, over all routes.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use tower_weir_core::Priority;
use tower_weir_core::key::KeyId;

use crate::controller::Outranked;

/// Counts of the waiters of every route, by priority and by tenant.
#[derive(Debug, Default)]
pub(super) struct Backlog {
    by_priority: [usize; Priority::ALL.len()],
    by_tenant: HashMap<KeyId, usize>,
}

impl Backlog {
    pub(super) fn len(&self) -> usize {
        self.by_priority.iter().sum()
    }

    pub(super) fn add(&mut self, priority: Priority, tenant: KeyId) {
        self.by_priority[priority as usize] += 1;
        *self.by_tenant.entry(tenant).or_default() += 1;
    }

    pub(super) fn remove(&mut self, priority: Priority, tenant: KeyId) {
        self.by_priority[priority as usize] -= 1;
        if let Entry::Occupied(mut count) = self.by_tenant.entry(tenant) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }

    /// Why some waiters matter more than a request, if any do. A tenant is greedy if it has over one
    /// and a half times as many waiting as the average tenant.
    pub(super) fn outranks(&self, priority: Priority, tenant: KeyId) -> Option<Outranked> {
        if self.by_priority[priority as usize + 1..].iter().any(|&count| count > 0) {
            return Some(Outranked::ByPriority);
        }
        (self.share_of(tenant) > 1.5).then_some(Outranked::AsGreedyTenant)
    }

    /// By how many steps a waiter outranks the least of all who wait: one for each lower priority
    /// that has waiters, and one if its tenant has under half as many as the average tenant.
    pub(super) fn rank(&self, priority: Priority, tenant: KeyId) -> u8 {
        let lower =
            self.by_priority[..priority as usize].iter().filter(|&&count| count > 0).count();
        lower as u8 + u8::from(self.share_of(tenant) < 0.5)
    }

    /// A tenant's waiters, as a multiple of the average tenant's.
    fn share_of(&self, tenant: KeyId) -> f64 {
        let own = self.by_tenant.get(&tenant).copied().unwrap_or(0);
        (own * self.by_tenant.len()) as f64 / self.len().max(1) as f64
    }
}
