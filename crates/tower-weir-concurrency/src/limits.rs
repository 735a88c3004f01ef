//! A concurrency layer's numbers.

use std::time::Duration;

use tower_weir_core::{Nanos, nanos};

const DEFAULT_QUEUE: usize = 1024;
const DEFAULT_WAIT: Duration = Duration::from_secs(10);

/// A queue's length and its longest wait each have a default once the other is set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Limits {
    pub(crate) max: usize,
    pub(crate) queue: Option<usize>,
    pub(crate) wait: Option<Duration>,
}

impl Limits {
    /// `max`, as the semaphore counts. More than `u32::MAX` slots could not be held anyway.
    #[inline]
    pub(crate) fn slots(&self) -> u32 {
        self.max.try_into().unwrap_or(u32::MAX)
    }

    pub(crate) fn max_queued(&self) -> usize {
        if self.max_wait() == 0 {
            return 0;
        }
        self.queue.or(self.wait.map(|_| DEFAULT_QUEUE)).unwrap_or(0)
    }

    /// With no slots there is nothing to wait for.
    pub(crate) fn max_wait(&self) -> Nanos {
        if self.max == 0 { 0 } else { nanos(self.wait.unwrap_or(DEFAULT_WAIT)) }
    }
}
