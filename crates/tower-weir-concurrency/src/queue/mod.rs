//! The order in which waiters are served: by priority, then tenants in turn, then by age.
//!
//! Waiters are small integers chosen by the user of the queue. Every operation takes constant time.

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

/// New lanes go first, but a stream of them must not starve a tenant whose lane never empties.
const MOST_JUMPS: u8 = 2;

/// The waiters of one tenant at one priority.
#[derive(Debug)]
struct Lane {
    priority: Priority,
    tenant: KeyId,
    waiters: List,
    len: usize,
}

/// The waiters of one priority.
#[derive(Debug, Default)]
struct Level {
    by_age: List,
    /// Lanes, the one whose turn is next first.
    turns: List,
    /// The longest lane as of the last arrival in it, which is exact enough to pick on.
    longest: Option<u32>,
    /// How many new lanes have taken the next turn since the longest was given it.
    jumps: u8,
}

#[derive(Debug, Default)]
pub struct Queue {
    levels: [Level; Priority::ALL.len()],
    lanes: Slab<Lane>,
    lane_of_tenant: HashMap<(Priority, KeyId), u32>,
    lane_of_waiter: Vec<u32>,
    age_links: Links,
    lane_links: Links,
    turn_links: Links,
    len: usize,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// With the newest first, a tenant that had nobody waiting also has the next turn.
    pub fn push(&mut self, waiter: u32, priority: Priority, tenant: KeyId, order: Order) {
        let level = &mut self.levels[priority as usize];
        let id = *self.lane_of_tenant.entry((priority, tenant)).or_insert_with(|| {
            let id = self.lanes.insert(Lane { priority, tenant, waiters: List::default(), len: 0 });
            match order {
                Order::OldestFirst => self.turn_links.push(&mut level.turns, id as u32),
                Order::NewestFirst => {
                    self.turn_links.push_front(&mut level.turns, id as u32);
                    level.jumps = (level.jumps + 1) % (MOST_JUMPS + 1);
                    let busy =
                        level.longest.filter(|&longest| self.lanes[longest as usize].len > 1);
                    if let Some(busy) = busy.filter(|_| level.jumps == 0) {
                        self.turn_links.remove(&mut level.turns, busy);
                        self.turn_links.push_front(&mut level.turns, busy);
                    }
                }
            }
            id as u32
        });
        let lane = &mut self.lanes[id as usize];
        self.lane_links.push(&mut lane.waiters, waiter);
        self.age_links.push(&mut level.by_age, waiter);
        lane.len += 1;
        self.len += 1;
        if self.lane_of_waiter.len() <= waiter as usize {
            self.lane_of_waiter.resize(waiter as usize + 1, 0);
        }
        self.lane_of_waiter[waiter as usize] = id;
        self.note_arrival(id);
    }

    pub fn remove(&mut self, waiter: u32) {
        let id = self.lane_of_waiter[waiter as usize];
        let lane = &mut self.lanes[id as usize];
        let level = &mut self.levels[lane.priority as usize];
        self.lane_links.remove(&mut lane.waiters, waiter);
        self.age_links.remove(&mut level.by_age, waiter);
        lane.len -= 1;
        self.len -= 1;
        if lane.len == 0 {
            self.turn_links.remove(&mut level.turns, id);
            level.longest.take_if(|longest| *longest == id);
            self.lane_of_tenant.remove(&(lane.priority, lane.tenant));
            self.lanes.remove(id as usize);
        }
    }

    /// The waiter whose turn it is.
    pub fn next(&self, order: Order) -> Option<u32> {
        let id = self.levels.iter().rev().find_map(|level| level.turns.first)?;
        let waiters = self.lanes[id as usize].waiters;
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

    /// Sends a waiter's tenant to the back of the turns.
    pub fn end_turn(&mut self, waiter: u32) {
        let id = self.lane_of_waiter[waiter as usize];
        let turns = &mut self.levels[self.lanes[id as usize].priority as usize].turns;
        self.turn_links.remove(turns, id);
        self.turn_links.push(turns, id);
    }

    pub fn oldest(&self, priority: Priority) -> Option<u32> {
        self.levels[priority as usize].by_age.first
    }

    /// The waiter that should make room for this arrival, if any matters less.
    ///
    /// That is the oldest of the longest lane of the lowest priority. Within the arrival's own
    /// priority, the lane must be longer than the arrival's would become.
    pub fn less_important(&mut self, priority: Priority, tenant: KeyId) -> Option<u32> {
        let own = self.lane_of_tenant.get(&(priority, tenant)).copied();
        if let Some(own) = own {
            self.note_arrival(own);
        }
        let levels = &self.levels[..=priority as usize];
        let id = levels.iter().find_map(|level| level.longest.or(level.turns.last))?;
        let lane = &self.lanes[id as usize];
        let own_len = own.map_or(0, |own| self.lanes[own as usize].len);
        lane.waiters.first.filter(|_| lane.priority < priority || lane.len > own_len + 1)
    }

    fn note_arrival(&mut self, id: u32) {
        let lane = &self.lanes[id as usize];
        let longest = &mut self.levels[lane.priority as usize].longest;
        if longest.is_none_or(|longest| self.lanes[longest as usize].len < lane.len) {
            *longest = Some(id);
        }
    }
}
