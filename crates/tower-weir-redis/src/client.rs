//! The [`Store`] that layers hold, which chooses where the tasks run.
//!
//! On the app's runtime, a request and its reply wake no other thread. That is safe while every
//! request that waits is on that runtime too, since whatever stops the tasks then stops the requests.
//! Once one comes from elsewhere, or that runtime is gone, new tasks take over on a thread of their
//! own.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};
use std::{fmt, io};

use parking_lot::Mutex;
use redis::Value;
use tokio::runtime::{self, Handle};
use tower_weir_core::Clock;
use tower_weir_rate::shared::{
    Maintenance, Registration, SlotGrant, SlotReport, Store, StoreRequest, SubmitError,
};

use crate::builder::Config;
use crate::call::EvalError;
use crate::layout::hash_tag_of;
use crate::router::Router;
use crate::script::{self, Invocation};
use crate::tasks::Tasks;

pub(crate) struct Client {
    pub(crate) config: Arc<Config>,
    on_app_runtime: OnceLock<(runtime::Id, Tasks)>,
    on_own_thread: OnceLock<Tasks>,
    /// Held while either is started.
    starting: Mutex<()>,
}

impl Client {
    pub(crate) fn new(config: Config) -> Self {
        Self {
            config: Arc::new(config),
            on_app_runtime: OnceLock::new(),
            on_own_thread: OnceLock::new(),
            starting: Mutex::new(()),
        }
    }

    /// Runs a script on the node that holds its keys.
    ///
    /// It is queued at once, so the future may be dropped if the reply does not matter. It shares
    /// the connection, the timeout and `max_pending` with the rate limits, and never runs twice.
    pub(crate) fn eval(
        &self,
        invocation: Invocation,
    ) -> impl Future<Output = Result<Value, EvalError>> + use<> {
        let reply = self.router_to_wait_for().map(|router| {
            router.is_in_use.store(true, Relaxed);
            router.eval(invocation)
        });
        async { reply.map_err(|_| EvalError::NotRun)?.await }
    }

    /// The router of running tasks. Outside a runtime it does not start the first ones.
    fn router(&self) -> Option<&Router> {
        match (self.on_own_thread.get(), self.on_app_runtime.get()) {
            (Some(tasks), _) => Some(tasks.router()),
            (None, Some((_, tasks))) if tasks.are_running() => Some(tasks.router()),
            (None, Some(_)) => self.move_to_own_thread().ok(),
            (None, None) => Some(self.start_on(&Handle::try_current().ok()?)),
        }
    }

    /// A router whose tasks run whenever the caller does.
    pub(crate) fn router_to_wait_for(&self) -> io::Result<&Router> {
        if let Some(tasks) = self.on_own_thread.get() {
            return Ok(tasks.router());
        }
        let here = Handle::try_current().ok().map(|runtime| runtime.id());
        match (self.router(), self.on_app_runtime.get()) {
            (Some(router), Some(&(home, _))) if Some(home) == here => Ok(router),
            _ => self.move_to_own_thread(),
        }
    }

    #[cold]
    fn start_on(&self, runtime: &Handle) -> &Router {
        let _starting = self.starting.lock();
        let start = || (runtime.id(), Tasks::on(runtime, Router::new(self.config.clone())));
        self.on_own_thread
            .get()
            .unwrap_or_else(|| &self.on_app_runtime.get_or_init(start).1)
            .router()
    }

    #[cold]
    fn move_to_own_thread(&self) -> io::Result<&Router> {
        let _starting = self.starting.lock();
        if let Some(tasks) = self.on_own_thread.get() {
            return Ok(tasks.router());
        }
        let router = Router::new(self.config.clone());
        let former = self.on_app_runtime.get().map(|(_, tasks)| tasks);
        // Otherwise an outage would seem over until the new tasks had failed too.
        if let Some(cause) = former.and_then(|former| former.router().recent_outage()) {
            router.note_failure(cause);
        }
        let tasks = Tasks::on_own_thread(router)?;
        if let Some(former) = former {
            former.hand_over();
        }
        Ok(self.on_own_thread.get_or_init(|| tasks).router())
    }
}

impl Store for Client {
    fn submit(&self, request: StoreRequest<'_>) -> Result<(), SubmitError> {
        let router =
            if request.is_awaited() { self.router_to_wait_for().ok() } else { self.router() };
        let router = router.ok_or(SubmitError::Down)?;
        router.with_queue(hash_tag_of(request.key()), |queue| queue.submit(request))
    }

    fn report_slots(&self, report: SlotReport<'_>) -> SlotGrant {
        let reply = self.eval(script::slots(&self.config.layout, report));
        Box::pin(async { redis::from_redis_value(reply.await.ok()?).ok() })
    }

    fn is_reachable(&self, key: u64) -> bool {
        self.router().is_some_and(|it| it.with_queue(hash_tag_of(key), |queue| queue.is_open()))
    }

    fn clock(&self) -> Clock {
        Clock::system()
    }

    fn register(&self, registration: Weak<Registration>) {
        self.config.registry.register(registration);
    }

    fn sync_blocks(&self) {
        // This starts the tasks, if no request has yet.
        _ = self.router();
        self.config.registry.has_unsent_blocks.notify_one();
    }

    fn maintain(&self, task: Maintenance) {
        self.config.registry.maintain(task);
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.config.seeds.iter().map(ToString::to_string)).finish()
    }
}
