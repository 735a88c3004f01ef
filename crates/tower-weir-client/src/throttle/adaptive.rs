//! Adaptive throttling (*Site Reliability Engineering*, chapter 21): when a server refuses most of
//! what it is sent, the client refuses the excess itself.

use tower_weir_core::{Nanos, Priority};

use super::SECOND;

/// The book's K: the server is sent this many times what it accepts.
const SENT_PER_ACCEPTED: f64 = 2.0;
/// So many refusals within the memory are overlooked. It spares thin traffic, and keeps a few
/// requests a second going to a server that accepts none, to see it recover.
const TOLERATED_REFUSALS: f64 = 10.0;
/// The time constant with which the counts decay.
const MEMORY: Nanos = 2 * SECOND;
/// The counts decay in steps of at least this, which spares most requests the exponential.
const DECAY_STEP: Nanos = MEMORY / 20;

/// Recent requests. They are counted when their fate is known, so that slow answers are not
/// mistaken for refusals.
#[derive(Debug, Default)]
pub(super) struct Adaptive {
    requests: [f64; Priority::ALL.len()],
    accepts: f64,
    decayed_at: Nanos,
    /// Until when the server's last refusal justifies ours.
    active_until: Nanos,
}

impl Adaptive {
    pub(super) fn on_accepted(&mut self, priority: Priority, now: Nanos) {
        self.count(priority, now);
        self.accepts += 1.0;
    }

    pub(super) fn on_refused(&mut self, priority: Priority, now: Nanos) {
        self.count(priority, now);
        self.active_until = now + MEMORY;
    }

    /// Whether to refuse a request here. A priority loses requests only once lower ones lose all.
    pub(super) fn refuses(&mut self, priority: Priority, now: Nanos) -> bool {
        if now >= self.active_until {
            return false;
        }
        let level = priority as usize;
        let requests: f64 = self.requests.iter().sum();
        let excess = requests - SENT_PER_ACCEPTED * self.accepts - TOLERATED_REFUSALS;
        let lower: f64 = self.requests[..level].iter().sum();
        let refuses = fastrand::f64() < (excess - lower) / (self.requests[level] + 1.0);
        if refuses {
            self.count(priority, now);
        }
        refuses
    }

    fn count(&mut self, priority: Priority, now: Nanos) {
        let elapsed = now.saturating_sub(self.decayed_at);
        if elapsed >= DECAY_STEP {
            let kept = (-(elapsed as f64) / MEMORY as f64).exp();
            self.requests.iter_mut().for_each(|count| *count *= kept);
            self.accepts *= kept;
            self.decayed_at = now;
        }
        self.requests[priority as usize] += 1.0;
    }
}
