//! The settings that every layer has and that a handle can change.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::Priority;
use crate::drop_ratio::DropRatio;

/// One layer's switches. A layer and its replacement each have their own, so that a request meets
/// the switches of one version of a policy even while a reload activates the next.
#[derive(Default)]
pub(crate) struct Controls {
    pub(super) shadow: AtomicBool,
    pub(super) disabled: AtomicBool,
    /// Whether `drop_ratio` is above zero, which can be read without its lock.
    dropping: AtomicBool,
    pub(super) drop_ratio: DropRatio,
    /// Whether operators may see the values of the key.
    pub(crate) reveal: bool,
}

impl Controls {
    pub(crate) fn new(shadow: bool, disabled: bool, refuse_share: f64) -> Self {
        let controls = Self { shadow: shadow.into(), disabled: disabled.into(), ..Self::default() };
        controls.set_refuse_share(refuse_share);
        controls
    }

    #[inline]
    pub(crate) fn is_disabled(&self) -> bool {
        self.disabled.load(Relaxed)
    }

    /// Whether refusals take effect.
    pub(crate) fn enforces(&self) -> bool {
        !self.shadow.load(Relaxed) && !self.is_disabled()
    }

    /// Whether any share is being refused at random.
    #[inline]
    pub(crate) fn is_dropping(&self) -> bool {
        self.dropping.load(Relaxed)
    }

    /// Whether a request falls in the share that is refused at random.
    #[inline]
    pub(crate) fn drops(&self, priority: Priority) -> bool {
        self.is_dropping() && self.drop_ratio.drops(priority)
    }

    pub(super) fn set_refuse_share(&self, share: f64) {
        self.drop_ratio.set(share);
        self.dropping.store(share > 0.0, Relaxed);
    }
}
