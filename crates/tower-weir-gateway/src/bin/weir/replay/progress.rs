//! How far a replay has come, on standard error.

use std::fs::File;
use std::io::{self, IsTerminal, Seek, Write};
use std::time::{Duration, Instant};

/// Reading the clock for every line would slow the replay.
const LINES_BETWEEN_LOOKS: u64 = 4096;
const INTERVAL: Duration = Duration::from_millis(500);
/// Where each report is a new line.
const INTERVAL_IN_A_FILE: Duration = Duration::from_secs(5);
const ERASE_LINE: &str = "\r\x1b[K";

pub(super) struct Progress<'a> {
    /// The log, whose position tells the share that has been read.
    file: Option<&'a File>,
    is_terminal: bool,
    due: Instant,
}

impl<'a> Progress<'a> {
    pub(super) fn new(file: Option<&'a File>) -> Self {
        Self { file, is_terminal: io::stderr().is_terminal(), due: Instant::now() + INTERVAL }
    }

    pub(super) fn update(&mut self, lines: u64) {
        if !lines.is_multiple_of(LINES_BETWEEN_LOOKS) || Instant::now() < self.due {
            return;
        }
        let share = self.percent().map(|percent| format!(" ({percent}%)")).unwrap_or_default();
        let (before, after, interval) = if self.is_terminal {
            (ERASE_LINE, "", INTERVAL)
        } else {
            ("", "\n", INTERVAL_IN_A_FILE)
        };
        _ = write!(io::stderr(), "{before}read {lines} lines{share}{after}");
        self.due = Instant::now() + interval;
    }

    fn percent(&self) -> Option<u64> {
        let mut file = self.file?;
        (file.stream_position().ok()? * 100).checked_div(file.metadata().ok()?.len())
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        if self.is_terminal {
            _ = write!(io::stderr(), "{ERASE_LINE}");
        }
    }
}
