//! Warnings about things that can happen thousands of times a second.

use std::fmt::Display;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Writes a warning at most every few seconds.
#[derive(Debug, Default)]
pub(crate) struct ThrottledLog {
    last_written_and_skipped: Mutex<Option<(Instant, u64)>>,
}

impl ThrottledLog {
    const EVERY: Duration = Duration::from_secs(5);

    pub(crate) fn warn(&self, message: impl Display) {
        let earlier = match &mut *self.last_written_and_skipped.lock() {
            Some((written, skipped)) if written.elapsed() < Self::EVERY => return *skipped += 1,
            state => state.replace((Instant::now(), 0)),
        };
        match earlier {
            Some((_, skipped @ 1..)) => tracing::warn!("{message} (and {skipped} more like it)"),
            _ => tracing::warn!("{message}"),
        }
    }
}
