//! Calls whose lateness a breaker notices even if they never end.

use tower_weir_core::{Nanos, Upload};

/// When a call began, and how much of the time since is the caller's doing.
#[derive(Clone, Debug)]
pub(crate) struct Timing {
    pub(crate) started: Nanos,
    pub(crate) upload: Option<Upload>,
}

impl Timing {
    /// Whether the service has kept the caller waiting for over `threshold`.
    #[inline]
    pub(crate) fn is_late(&self, now: Nanos, threshold: Nanos) -> bool {
        let late_since = |since: Nanos| now.saturating_sub(since) > threshold;
        let after_upload = |upload: &Upload| upload.service_turn_since().is_some_and(late_since);
        late_since(self.started) && self.upload.as_ref().is_none_or(after_upload)
    }
}

#[derive(Debug)]
pub(super) struct Watched {
    pub(super) number: u32,
    pub(super) timing: Timing,
    /// A good response head came in time, and the body is under way.
    pub(super) answered: bool,
}
