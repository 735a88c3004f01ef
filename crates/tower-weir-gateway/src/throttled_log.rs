//! Warnings about things that can happen thousands of times a second.

use std::fmt::Display;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Writes a warning at most every few seconds.
#[derive(Debug, Default)]
pub(crate) struct ThrottledLog {
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    last_written: Option<Instant>,
    /// The warnings since then that were not written.
    skipped: u64,
}

impl ThrottledLog {
    const EVERY: Duration = Duration::from_secs(5);

    pub(crate) fn warn(&self, message: impl Display) {
        let mut state = self.state.lock();
        if state.last_written.is_some_and(|written| written.elapsed() < Self::EVERY) {
            state.skipped += 1;
            return;
        }
        state.last_written = Some(Instant::now());
        let skipped = std::mem::take(&mut state.skipped);
        drop(state);
        match skipped {
            0 => tracing::warn!("{message}"),
            _ => tracing::warn!("{message} (and {skipped} more like it)"),
        }
    }
}
