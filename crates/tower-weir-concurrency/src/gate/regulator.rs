//! What decides a gate's limit and the rules of its queue.

use tower_weir_core::{EventKind, Nanos, Priority, Reason};

/// A gate at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    /// The time on the layer's clock.
    pub now: Nanos,
    /// Requests that hold a slot.
    pub in_flight: usize,
    /// Requests in the queue.
    pub queued: usize,
    /// The length that the queue would have if nobody had left it unserved since it was empty.
    pub backlog: usize,
}

/// How a gate treats requests for now.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    /// The most requests that may hold a slot.
    pub limit: u32,
    /// The most that may wait.
    pub queue: usize,
    /// The longest wait at each priority.
    pub patience: [Nanos; Priority::ALL.len()],
    /// What a waiter is told when that has passed.
    pub too_late: Reason,
    /// When the newest waiters go first.
    pub standing: Standing,
    /// How soon a waiter should ask for the rules again.
    pub review_after: Nanos,
}

/// When a queue stands rather than drains. The oldest waiters of a standing queue will be late
/// whatever is done, so the newest go first.
#[derive(Clone, Copy, Debug)]
pub enum Standing {
    /// From now on.
    Always,
    /// While the backlog grows and exceeds `backlog` with a waiter older than `age`, or grows with a
    /// waiter older than `hopeless` or past half its longest wait.
    Beyond {
        /// A backlog too long for chance.
        backlog: usize,
        /// A wait too long for a burst.
        age: Nanos,
        /// A wait after which callers leave before their answer.
        hopeless: Nanos,
    },
}

/// What a gate may do without taking its lock.
#[derive(Clone, Copy, Debug)]
pub struct Shortcut {
    /// Admit while fewer than this many hold a slot and nobody waits.
    pub limit: u32,
    /// Of those admissions, tell the regulator of one in this many, or with 0 of none.
    pub tell_one_in: u16,
    /// Whether a request that finds no slot may queue.
    pub queues: bool,
}

impl Shortcut {
    pub(super) fn pack(self) -> u64 {
        u64::from(self.limit) | u64::from(self.tell_one_in) << 32 | u64::from(self.queues) << 48
    }

    #[inline]
    pub(super) fn unpack(word: u64) -> Self {
        Self { limit: word as u32, tell_one_in: (word >> 32) as u16, queues: word >> 48 != 0 }
    }

    /// Picks by the golden ratio, which falls in step with no pattern in the traffic.
    #[inline]
    pub(super) fn tells(self, serial: u32) -> bool {
        let position = u64::from(serial.wrapping_mul(0x9e37_79b9));
        self.tell_one_in != 0 && (position * u64::from(self.tell_one_in)) >> 32 == 0
    }
}

/// A count as a limit. More than `u32::MAX` slots could not be held at once anyway.
pub fn slots(count: usize) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}

/// Sets a gate's limit. It is called under the gate's lock, so it must not run a user's code.
pub trait Regulator: Send + 'static {
    /// What an admitted request holds on the regulator's behalf.
    type Ticket: Send + Sync + Unpin + 'static;

    /// What the gate may do until it next takes its lock.
    fn shortcut(&self) -> Shortcut;

    /// The rules in force.
    fn rules(&mut self, load: Load) -> Rules;

    /// A request has taken a slot, having `queued` that long if at all.
    fn admitted(&mut self, _load: Load, _queued: Option<Nanos>) -> Option<Self::Ticket> {
        None
    }

    /// A request with a ticket has given up its slot.
    fn ended(&mut self, _load: Load, _ticket: Self::Ticket) {}

    /// A change to announce once the lock is released.
    fn news(&mut self) -> Option<EventKind> {
        None
    }
}
