//! Noticing that files have changed.
//!
//! Polling each path ten times a second sees every way of replacing a file alike: writing in
//! place, renaming over it, swapping a link to it or to a folder above it, or a network mount.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant, SystemTime};
use std::{io, thread};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// A file must stay the same for this many polls, so that half of it is not taken for the whole.
const DEBOUNCE_POLLS: u32 = 4;
/// Files up to this size are hashed too, since two writes can share one coarse time stamp.
const MAX_HASHED_SIZE: u64 = 256 << 10;
/// Files that are added after this many are compared by their size and times alone.
const MAX_HASHED_FILES: usize = 64;
/// With more files than that, the pause is at least this many times as long as a poll took, so
/// that thousands of files cost about a twentieth of a core.
const PAUSE_PER_POLL_TIME: u32 = 20;

/// Files and the state in which they were last read. Add each one before reading it.
#[derive(Debug, Default)]
pub struct WatchList {
    files: BTreeMap<PathBuf, WatchedFile>,
    unreported: Option<Debounce>,
}

/// A change that has been seen, and is reported once the files have settled.
#[derive(Clone, Copy, Debug, Default)]
struct Debounce {
    polls_since_first_change: u32,
    polls_since_last_change: u32,
}

/// Stops the watching when it is dropped.
#[derive(Debug)]
#[must_use = "the watching stops when this is dropped"]
pub struct Watcher {
    triggers: mpsc::Sender<()>,
}

impl Watcher {
    /// Has the files read again now, whether or not they have changed.
    pub fn trigger(&self) {
        _ = self.triggers.send(());
    }
}

#[derive(Debug)]
struct WatchedFile {
    state: Option<FileState>,
    by_content: bool,
}

#[derive(Debug, PartialEq)]
struct FileState {
    created: Option<SystemTime>,
    modified: Option<SystemTime>,
    length: u64,
    content: Option<u64>,
}

impl FileState {
    fn of(path: &Path, by_content: bool) -> Option<Self> {
        let metadata = fs::metadata(path).ok().filter(Metadata::is_file)?;
        let content = (by_content && metadata.len() <= MAX_HASHED_SIZE).then(|| {
            let mut hasher = DefaultHasher::new();
            fs::read(path).ok().hash(&mut hasher);
            hasher.finish()
        });
        Some(Self {
            created: metadata.created().ok(),
            modified: metadata.modified().ok(),
            length: metadata.len(),
            content,
        })
    }
}

impl WatchList {
    /// Adds a file as it is now, unless it is listed. It need not exist.
    pub fn add(&mut self, path: impl AsRef<Path>) {
        let path = path.as_ref();
        let by_content = self.files.len() < MAX_HASHED_FILES;
        let seen = || WatchedFile { state: FileState::of(path, by_content), by_content };
        self.files.entry(path.into()).or_insert_with(seen);
    }

    /// Keeps only the files for which `keep` is true.
    pub fn retain(&mut self, mut keep: impl FnMut(&Path) -> bool) {
        self.files.retain(|path, _| keep(path));
    }

    /// Whether a file is being written again, so that what was just read of it may be a part.
    /// If so, the change will be reported in its turn.
    pub fn is_being_written(&self) -> bool {
        self.files.iter().any(|(path, WatchedFile { state: seen, by_content })| {
            let now = FileState::of(path, *by_content);
            now != *seen && !was_replaced(seen.as_ref(), now.as_ref())
        })
    }

    /// Calls `on_change` on a thread of its own, about half a second after any file changes.
    pub fn watch(
        mut self,
        mut on_change: impl FnMut(&mut Self) + Send + 'static,
    ) -> io::Result<Watcher> {
        let (triggers, triggered) = mpsc::channel();
        thread::Builder::new().name("weir-watch".into()).spawn(move || {
            let mut pause = POLL_INTERVAL;
            while let woken @ (Ok(()) | Err(RecvTimeoutError::Timeout)) =
                triggered.recv_timeout(pause)
            {
                let started = Instant::now();
                let due = self.poll() || woken.is_ok();
                pause = POLL_INTERVAL;
                if self.files.len() > MAX_HASHED_FILES {
                    pause = pause.max(started.elapsed() * PAUSE_PER_POLL_TIME);
                }
                if due {
                    // The panic hook has reported it, and the next change deserves its own try.
                    drop(catch_unwind(AssertUnwindSafe(|| on_change(&mut self))));
                }
            }
        })?;
        Ok(Watcher { triggers })
    }

    /// Says whether it is time to read the files again.
    fn poll(&mut self) -> bool {
        let mut changed = false;
        let mut written_in_place = false;
        for (path, WatchedFile { state: seen, by_content }) in &mut self.files {
            let now = FileState::of(path, *by_content);
            if now != *seen {
                changed = true;
                written_in_place |= !was_replaced(seen.as_ref(), now.as_ref());
                *seen = now;
            }
        }
        let Some(debounce) = &mut self.unreported else {
            self.unreported = changed.then(Debounce::default);
            return false;
        };
        let Debounce { polls_since_first_change: waited, polls_since_last_change: quiet } =
            debounce;
        *quiet = if changed { 0 } else { *quiet + 1 };
        // Files that are renamed into place again and again never settle, but each one is whole, so
        // they are read after a while all the same. That must not happen to a write in place.
        *waited = if written_in_place { (*waited).min(DEBOUNCE_POLLS - 1) } else { *waited + 1 };
        let due = *quiet >= DEBOUNCE_POLLS || (changed && *waited > DEBOUNCE_POLLS);
        if due {
            self.unreported = None;
        }
        due
    }
}

/// Whether the path now leads to another file, as after a rename.
fn was_replaced(before: Option<&FileState>, now: Option<&FileState>) -> bool {
    before.zip(now).is_some_and(|(before, now)| before.created != now.created)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn polls_until_due(list: &mut WatchList) -> Option<usize> {
        (1..=20).find(|_| list.poll())
    }

    #[test]
    fn a_change_is_reported_once_after_the_writer_rests() {
        let folder = tempfile::tempdir().unwrap();
        let (path, mut list) = (folder.path().join("a"), WatchList::default());
        list.add(&path);
        assert_eq!(polls_until_due(&mut list), None);
        for part in 0..10 {
            fs::write(&path, part.to_string()).unwrap();
            assert!(list.is_being_written());
            assert!(!list.poll() && !list.poll());
        }
        assert_eq!(polls_until_due(&mut list), Some(3));
        assert_eq!(polls_until_due(&mut list), None);
        fs::remove_file(&path).unwrap();
        assert_eq!(polls_until_due(&mut list), Some(5));
    }

    #[test]
    fn a_change_that_keeps_the_length_and_the_time_is_seen() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let write = |text: &str| {
            fs::write(&file, text).unwrap();
            file.as_file().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        };
        let mut list = WatchList::default();
        write("1");
        list.add(&file);
        write("2");
        assert_eq!(polls_until_due(&mut list), Some(5));
    }
}
