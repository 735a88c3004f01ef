//! How long a call has waited for the service.

use tower_weir_core::{Nanos, Upload};

/// When a call began, and how much of the time since is the caller's own doing.
#[derive(Clone, Debug)]
pub(crate) struct Timing {
    pub(crate) started: Nanos,
    pub(crate) upload: Option<Upload>,
}

impl Timing {
    /// The time since the call began or its upload was last read. It is zero while the service
    /// is waiting for more of the upload.
    pub(crate) fn waited(&self, now: Nanos) -> Nanos {
        let since = match &self.upload {
            Some(upload) => upload.service_turn_since().unwrap_or(now),
            None => self.started,
        };
        now.saturating_sub(since.max(self.started))
    }
}
