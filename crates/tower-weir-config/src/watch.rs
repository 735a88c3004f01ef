//! Noticing that files have changed.
//!
//! Looking at each path ten times a second sees every way of replacing a file alike: writing in
//! place, renaming over it, swapping a link to it or to a folder above it, or a network mount.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant, SystemTime};
use std::{io, thread};

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// A writer must have rested for this many looks, so that half a file is not taken for the whole.
const QUIET_LOOKS: u32 = 4;
/// Smaller files are compared by content too, as two writes can share one coarse time stamp.
const LARGEST_COMPARED: u64 = 256 << 10;
/// In a longer list, the files added later are known by their time stamps alone.
const MOST_COMPARED: usize = 64;

/// Files and the state in which they were last read. Add each one before reading it.
#[derive(Debug, Default)]
pub struct WatchList {
    files: BTreeMap<PathBuf, Seen>,
    /// Looks since the first change that has not been reported, and since the last.
    unreported: Option<(u32, u32)>,
}

/// Stops the watching when it is dropped.
#[derive(Debug)]
#[must_use = "the watching stops when this is dropped"]
pub struct Watcher {
    _stop: mpsc::Sender<()>,
}

#[derive(Debug)]
struct Seen {
    stamp: Option<Stamp>,
    by_content: bool,
}

#[derive(Debug, PartialEq)]
struct Stamp {
    created: Option<SystemTime>,
    modified: Option<SystemTime>,
    length: u64,
    content: Option<u64>,
}

impl Stamp {
    fn of(path: &Path, by_content: bool) -> Option<Self> {
        let metadata = fs::metadata(path).ok().filter(Metadata::is_file)?;
        let content = (by_content && metadata.len() <= LARGEST_COMPARED).then(|| {
            let mut hasher = DefaultHasher::new();
            fs::read(path).ok().hash(&mut hasher);
            hasher.finish()
        });
        let (created, modified) = (metadata.created().ok(), metadata.modified().ok());
        Some(Self { created, modified, length: metadata.len(), content })
    }
}

impl WatchList {
    /// Adds a file as it is now, unless it is listed. It need not exist.
    pub fn add(&mut self, path: impl AsRef<Path>) {
        let (path, by_content) = (path.as_ref(), self.files.len() < MOST_COMPARED);
        let seen = || Seen { stamp: Stamp::of(path, by_content), by_content };
        self.files.entry(path.into()).or_insert_with(seen);
    }

    /// Keeps only the files for which `keep` is true.
    pub fn retain(&mut self, mut keep: impl FnMut(&Path) -> bool) {
        self.files.retain(|path, _| keep(path));
    }

    /// Whether a file is being written again, so that what was just read of it may be a part.
    /// If so, the change will be reported in its turn.
    pub fn is_being_written(&self) -> bool {
        self.files.iter().any(|(path, Seen { stamp: seen, by_content })| {
            let now = Stamp::of(path, *by_content);
            now != *seen && !is_another_file(seen.as_ref(), now.as_ref())
        })
    }

    /// Calls `on_change` on a thread of its own, about half a second after any file changes.
    pub fn watch(
        mut self,
        mut on_change: impl FnMut(&mut Self) + Send + 'static,
    ) -> io::Result<Watcher> {
        let (stop, stopped) = mpsc::channel();
        thread::Builder::new().name("weir-watch".into()).spawn(move || {
            let mut rest = LOOK_EVERY;
            while stopped.recv_timeout(rest) == Err(RecvTimeoutError::Timeout) {
                let started = Instant::now();
                let due = self.look();
                // Thousands of files get a twentieth of a core, and are noticed later.
                let many = self.files.len() > MOST_COMPARED;
                rest = if many { LOOK_EVERY.max(started.elapsed() * 20) } else { LOOK_EVERY };
                if due {
                    // The panic hook has reported it, and the next change deserves its own try.
                    drop(catch_unwind(AssertUnwindSafe(|| on_change(&mut self))));
                }
            }
        })?;
        Ok(Watcher { _stop: stop })
    }

    /// Says whether it is time to read the files again.
    fn look(&mut self) -> bool {
        let (mut changed, mut written_in_place) = (false, false);
        for (path, Seen { stamp: seen, by_content }) in &mut self.files {
            let now = Stamp::of(path, *by_content);
            if now != *seen {
                changed = true;
                written_in_place |= !is_another_file(seen.as_ref(), now.as_ref());
                *seen = now;
            }
        }
        let (waited, quiet) = match self.unreported {
            None if !changed => return false,
            None => (0, 0),
            Some((waited, _)) if written_in_place => (waited.min(QUIET_LOOKS - 1), 0),
            Some((waited, quiet)) => (waited + 1, if changed { 0 } else { quiet + 1 }),
        };
        // Files that are renamed into place again and again never rest, but each one is whole.
        let due = quiet >= QUIET_LOOKS || (changed && waited > QUIET_LOOKS);
        self.unreported = (!due).then_some((waited, quiet));
        due
    }
}

fn is_another_file(before: Option<&Stamp>, now: Option<&Stamp>) -> bool {
    before.zip(now).is_some_and(|(before, now)| before.created != now.created)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn looks_until_due(list: &mut WatchList) -> Option<usize> {
        (1..=20).find(|_| list.look())
    }

    #[test]
    fn a_change_is_reported_once_after_the_writer_rests() {
        let folder = tempfile::tempdir().unwrap();
        let (path, mut list) = (folder.path().join("a"), WatchList::default());
        list.add(&path);
        assert_eq!(looks_until_due(&mut list), None);
        for part in 0..10 {
            fs::write(&path, part.to_string()).unwrap();
            assert!(list.is_being_written());
            assert!(!list.look() && !list.look());
        }
        assert_eq!(looks_until_due(&mut list), Some(3));
        assert_eq!(looks_until_due(&mut list), None);
        fs::remove_file(&path).unwrap();
        assert_eq!(looks_until_due(&mut list), Some(5));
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
        assert_eq!(looks_until_due(&mut list), Some(5));
    }
}
