//! Starting and ending the store's tasks.

use std::sync::{Arc, mpsc};
use std::{io, thread};

use tokio::runtime::{Builder, Handle};
use tokio::sync::Notify;
use tokio::task::{AbortHandle, JoinHandle};

use crate::hub::Hub;
use crate::{members, routing};

/// Dropping it ends them.
pub(crate) struct Tasks {
    hub: Arc<Hub>,
    main: AbortHandle,
    retired: Arc<Notify>,
}

impl Tasks {
    pub(crate) fn on(runtime: &Handle, hub: Hub) -> Self {
        Self::spawn(runtime, hub).0
    }

    pub(crate) fn on_own_thread(hub: Hub) -> io::Result<Self> {
        let (sender, started) = mpsc::channel();
        // The runtime is built there because the caller, in a task, could not drop one.
        thread::Builder::new().name("weir-redis".into()).spawn(move || {
            match Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => {
                    let (tasks, main) = Self::spawn(runtime.handle(), hub);
                    _ = sender.send(Ok(tasks));
                    _ = runtime.block_on(main);
                }
                Err(error) => _ = sender.send(Err(error)),
            }
        })?;
        started.recv().map_err(io::Error::other)?
    }

    fn spawn(runtime: &Handle, hub: Hub) -> (Self, JoinHandle<()>) {
        let (hub, retired) = (Arc::new(hub), Arc::<Notify>::default());
        let main = runtime.spawn(run(CloseOnDrop(hub.clone()), retired.clone()));
        (Self { hub, main: main.abort_handle(), retired }, main)
    }

    pub(crate) fn hub(&self) -> &Hub {
        &self.hub
    }

    pub(crate) fn are_running(&self) -> bool {
        !self.main.is_finished()
    }

    /// Has them leave the layers to other tasks, and end once they have answered what was asked.
    pub(crate) fn retire(&self) {
        self.retired.notify_one();
    }
}

impl Drop for Tasks {
    fn drop(&mut self) {
        self.main.abort();
    }
}

/// However the tasks end, no question is left waiting for them.
struct CloseOnDrop(Arc<Hub>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.lobby.close();
    }
}

async fn run(guard: CloseOnDrop, retired: Arc<Notify>) {
    let CloseOnDrop(hub) = &guard;
    let look_after_layers = async {
        tokio::select! {
            never = members::tend(hub) => match never {},
            never = members::keep_count(hub) => match never {},
            () = retired.notified() => tokio::time::sleep(hub.setup.timeout).await,
        }
    };
    tokio::select! {
        never = routing::keep_routes(hub) => match never {},
        never = routing::mind_lobby(hub) => match never {},
        () = look_after_layers => {}
    }
}
