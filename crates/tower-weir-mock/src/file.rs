//! Reading a file that a description or a rule names, within a limit on its size.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

/// The most that a description with all its files, or one file of a rule, may hold.
pub(crate) const MAX_BYTES: usize = 64 << 20;

/// The contents of a regular file of at most `room` bytes. A pipe or a device might never end.
pub(crate) fn read(path: &Path, room: usize) -> io::Result<Vec<u8>> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    if metadata.len() > room as u64 {
        return Err(io::Error::other(format!("larger than the limit of {} MiB", MAX_BYTES >> 20)));
    }
    let mut bytes = Vec::with_capacity(metadata.len() as usize);
    File::open(path)?.take(room as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}
