//! Child processes.

use std::io;
use std::process::{Child, Command};

/// A child that is killed when this is dropped.
pub(crate) struct Process(pub(crate) Child);

impl Process {
    pub(crate) fn kill(&mut self) -> io::Result<()> {
        self.0.kill()?;
        self.0.wait().map(drop)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.kill();
    }
}

/// Sends a signal, such as `STOP`, to a child that has not been waited for.
pub(crate) fn signal(id: u32, name: &str) -> io::Result<()> {
    let status = Command::new("sh").args(["-c", &format!("kill -{name} {id}")]).status()?;
    status.success().then_some(()).ok_or_else(|| io::Error::other(format!("no process {id}")))
}
