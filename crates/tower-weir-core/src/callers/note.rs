//! Telling a log which rule refused a request, and whom.

use std::sync::Arc;

use parking_lot::Mutex;

use super::Fingerprint;

/// A request extension in which rules note their refusal, even one in shadow mode. Keep a clone,
/// and read it when the response has come.
#[derive(Clone, Debug, Default)]
pub struct RefusalNote(Arc<Mutex<Option<NotedRefusal>>>);

/// What a [`RefusalNote`] holds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NotedRefusal {
    /// The rule's name.
    pub rule: Arc<str>,
    /// The caller, if the rule has a key and the request had it.
    pub key: Option<Fingerprint>,
    /// The caller's plan in a rate limit.
    pub plan: Option<Arc<str>>,
    /// Whether the request was admitted all the same.
    pub is_shadow: bool,
}

impl RefusalNote {
    /// The refusal that took effect, or else the first in shadow mode.
    pub fn get(&self) -> Option<NotedRefusal> {
        self.0.lock().clone()
    }

    pub(crate) fn set(&self, refusal: NotedRefusal) {
        let mut noted = self.0.lock();
        if noted.as_ref().is_none_or(|earlier| earlier.is_shadow && !refusal.is_shadow) {
            *noted = Some(refusal);
        }
    }
}
