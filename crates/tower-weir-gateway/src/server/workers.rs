//! The threads that serve. Each has its own runtime, so a request stays on one core.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use super::Shared;

pub(super) struct Worker {
    pub(super) runtime: Handle,
    pub(super) shared: Arc<Shared>,
    /// Its open connections.
    pub(super) load: Arc<AtomicUsize>,
}

/// Keeps a worker's thread running. Dropping it ends the thread and all its tasks.
pub(super) struct Running {
    _stop: oneshot::Sender<()>,
}

impl Worker {
    pub(super) fn start(index: usize, shared: Shared) -> io::Result<(Self, Running)> {
        let (stop, stopped) = oneshot::channel();
        let (started, start) = std::sync::mpsc::channel();
        thread::Builder::new().name(format!("weir-{index}")).spawn(move || {
            match Builder::new_current_thread().enable_all().build() {
                Err(error) => drop(started.send(Err(error))),
                Ok(runtime) => {
                    let _ = started.send(Ok(runtime.handle().clone()));
                    let _ = runtime.block_on(stopped);
                    // A name look-up that hangs must not hold up the exit.
                    runtime.shutdown_background();
                }
            }
        })?;
        let runtime: Handle = start.recv().map_err(io::Error::other)??;
        let shared = Arc::new(shared);
        let own = shared.clone();
        runtime.spawn(async move { own.admission.run().await });
        Ok((Self { runtime, shared, load: Arc::default() }, Running { _stop: stop }))
    }

    pub(super) fn load(&self) -> usize {
        self.load.load(Relaxed)
    }
}
