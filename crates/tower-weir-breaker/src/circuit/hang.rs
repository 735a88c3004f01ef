//! Telling a service that hangs from a caller that is impatient.
//!
//! When a caller gives up, or its deadline passes, the layer sees only a dropped future. That says
//! nothing while other calls are being answered. It is a failure when none are.

use tower_weir_core::Nanos;

const MILLISECOND: Nanos = 1_000_000;

/// A caller that waits less than this has given no service a fair chance.
const MIN_FAIR_WAIT: Nanos = 100 * MILLISECOND;
/// A silence shorter than this may be a pause, such as a garbage collection.
const MIN_SILENCE: Nanos = 1_000 * MILLISECOND;
/// The same, when no caller has given up and there is only the clock to go by.
const MIN_SILENCE_WHILE_CALLERS_WAIT: Nanos = 60_000 * MILLISECOND;
/// Each latency moves the mean an eighth of the way, as in TCP's smoothed round-trip time
/// (RFC 6298).
const SMOOTHING: Nanos = 8;

/// Follows how long the service takes to answer, and how long it has answered nobody.
#[derive(Debug, Default)]
pub(super) struct HangDetector {
    /// An exponentially weighted moving average. `None` until a call has been timed.
    mean_latency: Option<Nanos>,
    last_answer: Nanos,
    /// Since when callers have waited in vain. An idle service is not silent, so this is set only
    /// when a caller gives up.
    silent_since: Option<Nanos>,
}

impl HangDetector {
    /// A good response head has come, after `latency` if the call was timed.
    pub(super) fn answered(&mut self, now: Nanos, latency: Option<Nanos>) {
        self.last_answer = now;
        self.silent_since = None;
        if let Some(latency) = latency {
            let mean = self.mean_latency.unwrap_or(latency);
            self.mean_latency = Some(mean - mean / SMOOTHING + latency / SMOOTHING);
        }
    }

    /// A caller has given up after `waited`. Returns whether the service is at fault.
    pub(super) fn abandoned(&mut self, now: Nanos, waited: Nanos) -> bool {
        if waited < MIN_FAIR_WAIT.max(self.mean_latency.unwrap_or(0)) {
            return false;
        }
        let unanswered_since = now.saturating_sub(waited).max(self.last_answer);
        let silent_since = *self.silent_since.get_or_insert(unanswered_since);
        now.saturating_sub(silent_since) >= self.too_long(MIN_SILENCE)
    }

    /// Whether a call that is still waiting after `waited` should be taken for hung.
    pub(super) fn is_hung(&self, now: Nanos, waited: Nanos) -> bool {
        let unanswered_for = waited.min(now.saturating_sub(self.last_answer));
        unanswered_for > self.too_long(MIN_SILENCE_WHILE_CALLERS_WAIT)
    }

    /// Twice the usual latency, so that a service that is always slow is not taken for silent.
    fn too_long(&self, at_least: Nanos) -> Nanos {
        self.mean_latency.unwrap_or(0).saturating_mul(2).max(at_least)
    }
}
