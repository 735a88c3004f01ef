//! Child processes, and what Linux tells of a process.

use std::ops::{Deref, DerefMut};
use std::process::{Child, Command};
use std::time::Duration;
use std::{fs, io};

/// A child that is killed when this is dropped.
#[derive(Debug)]
pub struct Process(Child);

impl Process {
    /// Starts the command. An error names its program.
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        command.spawn().map(Self).map_err(|error| {
            io::Error::new(error.kind(), format!("{}: {error}", command.get_program().display()))
        })
    }

    /// Whether it has ended.
    pub fn has_exited(&mut self) -> bool {
        !matches!(self.0.try_wait(), Ok(None))
    }

    /// Kills it, and waits until it has gone.
    pub fn end(&mut self) {
        // Either call fails only if it has gone already.
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Deref for Process {
    type Target = Child;

    fn deref(&self) -> &Child {
        &self.0
    }
}

impl DerefMut for Process {
    fn deref_mut(&mut self) -> &mut Child {
        &mut self.0
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.end();
    }
}

/// Sends a signal, such as `STOP`, to a child that has not been waited for.
pub fn signal(id: u32, name: &str) -> io::Result<()> {
    let status = Command::new("sh").args(["-c", &format!("kill -{name} {id}")]).status()?;
    status.success().then_some(()).ok_or_else(|| io::Error::other(format!("no process {id}")))
}

/// The time that its living threads have run, in the kernel and outside it.
pub fn cpu_time(id: u32) -> io::Result<Duration> {
    let mut nanos = 0;
    for thread in fs::read_dir(format!("/proc/{id}/task"))? {
        nanos += number_after("", &fs::read_to_string(thread?.path().join("schedstat"))?)?;
    }
    Ok(Duration::from_nanos(nanos))
}

/// Its memory by a counter: `VmRSS` for now, `VmHWM` for the peak, `RssAnon` for heap and stacks.
pub fn kibibytes(id: u32, counter: &str) -> io::Result<u64> {
    number_after(&format!("{counter}:"), &fs::read_to_string(format!("/proc/{id}/status"))?)
}

/// How many files and sockets it has open.
pub fn descriptors(id: u32) -> io::Result<u64> {
    Ok(fs::read_dir(format!("/proc/{id}/fd"))?.count() as u64)
}

fn number_after(label: &str, text: &str) -> io::Result<u64> {
    let word = text.split_once(label).and_then(|(_, rest)| rest.split_whitespace().next());
    word.unwrap_or_default().parse().map_err(io::Error::other)
}
