//! The order in which waiters are served: by priority, then tenants in turn, then by age.
//!
//! Within a priority this is fair queuing: each tenant has its own queue, and the queues are served
//! by round robin, one waiter a turn. Under [`Order::NewestFirst`] a new queue goes to the front of
//! the round, as a new flow does in FQ-CoDel, so a light user does not wait behind the heavy ones.
//!
//! A waiter is a small integer chosen by the user of the queue, such as a slab's key. Every
//! operation takes constant time.

mod list;
#[cfg(test)]
mod tests;

use foldhash::HashMap;
use slab::Slab;
use tower_weir_core::Priority;
use tower_weir_core::key::KeyId;

use self::list::{Links, List};

/// Which of a tenant's waiters goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    OldestFirst,
    NewestFirst,
}

/// How many new queues may go to the front of the round before the longest queue is put there.
/// Without this limit, a stream of new queues would starve a tenant whose queue never empties.
const MAX_NEW_IN_A_ROW: u8 = 2;

/// The waiters of one tenant at one priority, oldest first. It is removed when it empties.
#[derive(Debug)]
struct TenantQueue {
    priority: Priority,
    tenant: KeyId,
    waiters: List,
    len: usize,
}

/// The waiters of one priority.
#[derive(Debug, Default)]
struct Level {
    /// The waiters of all tenants, oldest first.
    by_age: List,
    /// The tenants' queues, in the order in which they will be served.
    round_robin: List,
    /// The longest queue, approximately. Lengths are compared only on arrivals, to avoid a search.
    longest: Option<u32>,
    /// How many new queues have gone to the front since the longest was last due to go there.
    new_in_a_row: u8,
}

/// A wait queue with strict priorities, which is fair between the tenants of each priority.
#[derive(Debug, Default)]
pub struct Queue {
    levels: [Level; Priority::ALL.len()],
    tenant_queues: Slab<TenantQueue>,
    /// Keys into `tenant_queues`.
    queue_of_tenant: HashMap<(Priority, KeyId), u32>,
    /// Keys into `tenant_queues`, indexed by waiter. An entry is stale once its waiter has left.
    queue_of_waiter: Vec<u32>,
    /// The links of every `Level::by_age`.
    age_links: Links,
    /// The links of every `TenantQueue::waiters`.
    waiter_links: Links,
    /// The links of every `Level::round_robin`.
    round_robin_links: Links,
    len: usize,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Adds a waiter. If its tenant had none, the tenant joins the round robin: at the back under
    /// [`Order::OldestFirst`], and at the front under [`Order::NewestFirst`].
    pub fn push(&mut self, waiter: u32, priority: Priority, tenant: KeyId, order: Order) {
        let level = &mut self.levels[priority as usize];
        let id = *self.queue_of_tenant.entry((priority, tenant)).or_insert_with(|| {
            let id = self.tenant_queues.insert(TenantQueue {
                priority,
                tenant,
                waiters: List::default(),
                len: 0,
            });
            match order {
                Order::OldestFirst => {
                    self.round_robin_links.push(&mut level.round_robin, id as u32);
                }
                Order::NewestFirst => {
                    self.round_robin_links.push_front(&mut level.round_robin, id as u32);
                    level.new_in_a_row = (level.new_in_a_row + 1) % (MAX_NEW_IN_A_ROW + 1);
                    let busy = level
                        .longest
                        .filter(|&longest| self.tenant_queues[longest as usize].len > 1);
                    if let Some(busy) = busy.filter(|_| level.new_in_a_row == 0) {
                        self.round_robin_links.remove(&mut level.round_robin, busy);
                        self.round_robin_links.push_front(&mut level.round_robin, busy);
                    }
                }
            }
            id as u32
        });
        let queue = &mut self.tenant_queues[id as usize];
        self.waiter_links.push(&mut queue.waiters, waiter);
        self.age_links.push(&mut level.by_age, waiter);
        queue.len += 1;
        self.len += 1;
        if self.queue_of_waiter.len() <= waiter as usize {
            self.queue_of_waiter.resize(waiter as usize + 1, 0);
        }
        self.queue_of_waiter[waiter as usize] = id;
        self.update_longest(id);
    }

    /// Removes a waiter, which must be in the queue, without using up its tenant's turn.
    pub fn remove(&mut self, waiter: u32) {
        let id = self.queue_of_waiter[waiter as usize];
        let queue = &mut self.tenant_queues[id as usize];
        let level = &mut self.levels[queue.priority as usize];
        self.waiter_links.remove(&mut queue.waiters, waiter);
        self.age_links.remove(&mut level.by_age, waiter);
        queue.len -= 1;
        self.len -= 1;
        if queue.len == 0 {
            self.round_robin_links.remove(&mut level.round_robin, id);
            level.longest.take_if(|longest| *longest == id);
            self.queue_of_tenant.remove(&(queue.priority, queue.tenant));
            self.tenant_queues.remove(id as usize);
        }
    }

    /// The waiter whose turn it is. It stays in the queue until it is served or removed.
    pub fn next(&self, order: Order) -> Option<u32> {
        let id = self.levels.iter().rev().find_map(|level| level.round_robin.first)?;
        let waiters = self.tenant_queues[id as usize].waiters;
        match order {
            Order::OldestFirst => waiters.first,
            Order::NewestFirst => waiters.last,
        }
    }

    /// Removes a waiter that has had its tenant's turn.
    pub fn serve(&mut self, waiter: u32) {
        self.end_turn(waiter);
        self.remove(waiter);
    }

    /// Sends a waiter's tenant to the back of the round robin.
    pub fn end_turn(&mut self, waiter: u32) {
        let id = self.queue_of_waiter[waiter as usize];
        let round_robin =
            &mut self.levels[self.tenant_queues[id as usize].priority as usize].round_robin;
        self.round_robin_links.remove(round_robin, id);
        self.round_robin_links.push(round_robin, id);
    }

    pub fn oldest(&self, priority: Priority) -> Option<u32> {
        self.levels[priority as usize].by_age.first
    }

    /// The waiter that should make room for this arrival, if any matters less.
    ///
    /// That is the oldest waiter in the longest queue of the lowest priority. Within the arrival's
    /// own priority, that queue must be longer than the arrival's would become.
    pub fn less_important(&mut self, priority: Priority, tenant: KeyId) -> Option<u32> {
        let own = self.queue_of_tenant.get(&(priority, tenant)).copied();
        if let Some(own) = own {
            self.update_longest(own);
        }
        let levels = &self.levels[..=priority as usize];
        let id = levels.iter().find_map(|level| level.longest.or(level.round_robin.last))?;
        let queue = &self.tenant_queues[id as usize];
        let own_len = own.map_or(0, |own| self.tenant_queues[own as usize].len);
        queue.waiters.first.filter(|_| queue.priority < priority || queue.len > own_len + 1)
    }

    fn update_longest(&mut self, id: u32) {
        let queue = &self.tenant_queues[id as usize];
        let longest = &mut self.levels[queue.priority as usize].longest;
        if longest.is_none_or(|longest| self.tenant_queues[longest as usize].len < queue.len) {
            *longest = Some(id);
        }
    }
}
