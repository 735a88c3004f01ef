//! A value that requests read and a reload replaces.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use tower_weir_core::postponing_chores;

/// A reader that takes longer than this is stuck, or is itself the one that replaces.
const MAX_READ: Duration = Duration::from_millis(250);

/// A value that is read without a lock, and replaced while no one is reading it.
///
/// The layers of a new policy share their state with those of the old, and change it one by one.
/// A plain swap would let a request meet some of those changes and not the others.
pub struct Live<T> {
    /// `None` while `replacing` is held.
    current: ArcSwapOption<T>,
    replacing: Mutex<()>,
}

impl<T> Live<T> {
    /// Starts with `value`.
    pub fn new(value: T) -> Self {
        Self { current: ArcSwapOption::from_pointee(value), replacing: Mutex::new(()) }
    }

    /// Calls `read`, which must be brief and must not read this again, with the current value.
    #[inline]
    pub fn with<R>(&self, read: impl FnOnce(&T) -> R) -> R {
        loop {
            if let Some(value) = &*self.current.load() {
                return read(value);
            }
            drop(self.replacing.lock());
        }
    }

    /// Waits for readers to finish, and holds new ones back while `make`, which must be brief,
    /// gives the next value. Listeners hear of its changes once readers are let in again.
    pub fn replace(&self, make: impl FnOnce() -> T) {
        postponing_chores(|| self.replace_unread(make));
    }

    fn replace_unread(&self, make: impl FnOnce() -> T) {
        let replacing = self.replacing.lock();
        let mut slot = PutBack { into: &self.current, value: self.current.swap(None) };
        let started = Instant::now();
        while slot.value.as_ref().is_some_and(|old| Arc::strong_count(old) > 1)
            && started.elapsed() < MAX_READ
        {
            std::thread::yield_now();
        }
        let old = slot.value.replace(Arc::new(make()));
        // In this order, so that readers do not wait while the old value is freed.
        drop((slot, replacing, old));
    }
}

/// Leaves the old value in force if making the new one panics.
struct PutBack<'a, T> {
    into: &'a ArcSwapOption<T>,
    value: Option<Arc<T>>,
}

impl<T> Drop for PutBack<'_, T> {
    fn drop(&mut self) {
        self.into.store(self.value.take());
    }
}

impl<T> fmt::Debug for Live<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Live").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_may_replace() {
        let live = Live::new(1);
        live.with(|old| live.replace(|| old + 1));
        assert_eq!(live.with(|value| *value), 2);
    }

    #[test]
    fn a_panic_leaves_the_old_value() {
        let live = Live::new(1);
        let replace = std::panic::AssertUnwindSafe(|| live.replace(|| panic!("on purpose")));
        assert!(std::panic::catch_unwind(replace).is_err());
        assert_eq!(live.with(|value| *value), 1);
    }
}
