//! Where a gate keeps its count, so that a slot need not keep the gate alive.
//!
//! Counting references to the gate would double the atomic operations of a request. So a post is
//! never freed: when its gate is dropped, it waits for the next gate to be made.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::count::Count;

static VACANT: Mutex<VecDeque<&'static Post>> = Mutex::new(VecDeque::new());

/// A gate, whatever its regulator.
pub(super) trait AnyGate: Any + Send + Sync {
    /// Gives free slots to waiters.
    fn serve(&self);
}

/// Aligned so that two counts never share a cache line.
#[derive(Default)]
#[repr(align(64))]
pub(super) struct Post {
    pub(super) count: Count,
    gate: Mutex<Option<Weak<dyn AnyGate>>>,
}

impl Post {
    /// A post with no slot held.
    pub(super) fn occupy(gate: Weak<dyn AnyGate>) -> &'static Self {
        let post = Self::reuse().unwrap_or_else(|| Box::leak(Box::default()));
        *post.gate.lock() = Some(gate);
        post
    }

    fn reuse() -> Option<&'static Self> {
        let mut vacant = VACANT.lock();
        let post = vacant.pop_front()?;
        // Slots can outlive their gate.
        if post.count.held() > 0 {
            vacant.push_back(post);
            return None;
        }
        post.count.restart();
        Some(post)
    }

    pub(super) fn vacate(&'static self) {
        *self.gate.lock() = None;
        VACANT.lock().push_back(self);
    }

    /// To the holder of a slot, this is the slot's own gate if it is any.
    pub(super) fn gate(&self) -> Option<Arc<dyn AnyGate>> {
        self.gate.lock().as_ref()?.upgrade()
    }

    #[inline]
    pub(super) fn release(&self) {
        if self.count.release() {
            self.serve();
        }
    }

    // The post may have a new gate by now, to which a needless call does no harm.
    #[inline(never)]
    fn serve(&self) {
        self.gate().inspect(|gate| gate.serve());
    }
}
