//! The fixed limits of a concurrency layer's gates.

use std::convert::Infallible;
use std::time::Duration;

use tower_weir_core::{Nanos, Priority, Reason, nanos};

use crate::gate::{Load, Regulator, Rules, Shortcut, Standing, slots};

const DEFAULT_QUEUE: usize = 1024;
const DEFAULT_WAIT: Duration = Duration::from_secs(10);

/// Waiters look again after this at the soonest, in case the longest wait has been shortened.
const REVIEW_AFTER: Nanos = 100_000_000;

/// A growing backlog beyond this is no passing burst.
const STANDING: Standing = Standing::Beyond { backlog: 32, age: 100_000_000, hopeless: Nanos::MAX };

/// A queue's length and its longest wait each have a default once the other is set.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub(crate) max: usize,
    pub(crate) queue: Option<usize>,
    pub(crate) wait: Option<Duration>,
}

impl Bounds {
    pub(crate) fn queue(&self) -> usize {
        if self.max == 0 || self.wait() == 0 {
            return 0;
        }
        self.queue.or(self.wait.map(|_| DEFAULT_QUEUE)).unwrap_or(0)
    }

    fn wait(&self) -> Nanos {
        nanos(self.wait.unwrap_or(DEFAULT_WAIT))
    }
}

impl Regulator for Bounds {
    type Ticket = Infallible;

    fn shortcut(&self) -> Shortcut {
        Shortcut { limit: slots(self.max), tell_one_in: 0, queues: self.queue() > 0 }
    }

    fn rules(&mut self, _: Load) -> Rules {
        Rules {
            limit: slots(self.max),
            queue: self.queue(),
            patience: [if self.max == 0 { 0 } else { self.wait() }; Priority::ALL.len()],
            too_late: Reason::WaitedTooLong,
            standing: STANDING,
            review_after: REVIEW_AFTER,
        }
    }
}
