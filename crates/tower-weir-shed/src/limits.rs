//! What an operator may set.

use std::time::Duration;

use tower_weir_core::BuildError;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// Each route may always have this many requests in flight.
    pub(crate) min_limit: usize,
    /// All routes together may have no more in flight.
    pub(crate) max_limit: usize,
    /// How many requests may wait, over all routes.
    pub(crate) queue: usize,
    /// The longest wait, if the user has set one.
    pub(crate) wait: Option<Duration>,
}

impl Default for Limits {
    fn default() -> Self {
        Self { min_limit: 0, max_limit: usize::MAX, queue: 100_000, wait: None }
    }
}

impl Limits {
    pub(crate) fn check(&self) -> Result<(), BuildError> {
        let Self { min_limit, max_limit, queue, wait } = *self;
        if min_limit > max_limit {
            let problem = format!("{min_limit} is above `max_limit`, which is {max_limit}");
            return Err(BuildError::new("min_limit", problem));
        }
        let no_queue = "a burst must be able to wait for a healthy service, so this cannot be zero";
        if queue == 0 {
            return Err(BuildError::new("queue", no_queue));
        }
        if wait == Some(Duration::ZERO) {
            return Err(BuildError::new("wait", no_queue));
        }
        Ok(())
    }
}
