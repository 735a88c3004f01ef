//! Telling apart the services that one layer has been put around.
//!
//! axum does not say which `nest_service` mount a request is for, but it calls `Layer::layer` once
//! for each. So the services of a layer are numbered.

use std::num::NonZeroU64;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Default)]
pub(crate) struct Mounts {
    services: AtomicU64,
    /// The number of the newest service when the layer's first request came.
    newest_at_first_request: OnceLock<u64>,
}

impl Mounts {
    pub(crate) fn number_a_service(&self) -> u64 {
        self.services.fetch_add(1, Relaxed) + 1
    }

    /// The service's number, unless it may be one of many that stand for the same thing.
    ///
    /// axum layers a fallback handler anew for each connection or request, but mounts only as the
    /// router is built. So the services made from the first request on all count as one.
    #[inline]
    pub(crate) fn mount_of(&self, service: u64) -> Option<NonZeroU64> {
        let newest = *self.newest_at_first_request.get_or_init(|| self.services.load(Relaxed));
        NonZeroU64::new(service).filter(|_| service < newest)
    }
}
