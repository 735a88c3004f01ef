//! Starting and ending the store's background tasks.

use std::sync::{Arc, mpsc};
use std::{io, thread};

use tokio::runtime::{Builder, Handle};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinHandle};

use crate::registry;
use crate::router::Router;

/// Dropping it has them deregister this instance, and end.
pub(crate) struct Tasks {
    router: Arc<Router>,
    main: AbortHandle,
    handed_over: watch::Sender<()>,
}

impl Tasks {
    pub(crate) fn on(runtime: &Handle, router: Router) -> Self {
        Self::spawn(runtime, router).0
    }

    pub(crate) fn on_own_thread(router: Router) -> io::Result<Self> {
        let (sender, started) = mpsc::channel();
        // The runtime is built there because the caller, in a task, could not drop one.
        thread::Builder::new().name("weir-redis".into()).spawn(move || {
            match Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => {
                    let (tasks, main) = Self::spawn(runtime.handle(), router);
                    _ = sender.send(Ok(tasks));
                    _ = runtime.block_on(main);
                }
                Err(error) => _ = sender.send(Err(error)),
            }
        })?;
        started.recv().map_err(io::Error::other)?
    }

    fn spawn(runtime: &Handle, router: Router) -> (Self, JoinHandle<()>) {
        let router = Arc::new(router);
        let (handed_over, signal) = watch::channel(());
        let main = runtime.spawn(run(ShutDownOnDrop(router.clone()), signal));
        (Self { router, main: main.abort_handle(), handed_over }, main)
    }

    pub(crate) fn router(&self) -> &Router {
        &self.router
    }

    pub(crate) fn are_running(&self) -> bool {
        !self.main.is_finished()
    }

    /// Has them leave the layers to other tasks, and end once they have answered what is queued.
    pub(crate) fn hand_over(&self) {
        self.handed_over.send_replace(());
    }
}

/// However the tasks end, no request is left waiting for them.
struct ShutDownOnDrop(Arc<Router>);

impl Drop for ShutDownOnDrop {
    fn drop(&mut self) {
        self.0.shut_down();
    }
}

async fn run(guard: ShutDownOnDrop, mut handed_over: watch::Receiver<()>) {
    let ShutDownOnDrop(router) = &guard;
    let serve_layers = async {
        let is_dropped = tokio::select! {
            never = registry::supervise(router) => match never {},
            never = registry::send_heartbeats(router) => match never {},
            signal = handed_over.changed() => signal.is_err(),
        };
        if is_dropped {
            router.config.registry.leave(router).await;
        }
        // What is still queued, such as the refunds of a layer that was dropped, gets its turn.
        tokio::time::sleep(router.config.timeout).await;
    };
    tokio::select! {
        never = router.keep_routes() => match never {},
        () = serve_layers => {}
    }
}
