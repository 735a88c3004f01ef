//! Choosing where the store's tasks run.
//!
//! On the app's runtime, a question and its answer wake no other thread. That is safe while every
//! request that waits is on that runtime too, since whatever stops the tasks then stops the requests.
//! Once one comes from elsewhere, or that runtime is gone, new tasks take over on a thread of their
//! own.

use std::sync::{Arc, OnceLock, Weak};
use std::{fmt, io};

use parking_lot::Mutex;
use tokio::runtime::{self, Handle};
use tower_weir_rate::shared::{Member, Question, Store, Unasked};

use crate::hub::{Hub, Setup};
use crate::tasks::Tasks;

pub(crate) struct Client {
    setup: Arc<Setup>,
    in_app: OnceLock<(runtime::Id, Tasks)>,
    apart: OnceLock<Tasks>,
    /// Held while either is started.
    starting: Mutex<()>,
}

impl Client {
    pub(crate) fn new(setup: Setup) -> Self {
        let (in_app, apart, starting) = Default::default();
        Self { setup: Arc::new(setup), in_app, apart, starting }
    }

    /// The hub of running tasks. Outside a runtime it does not start the first ones.
    pub(crate) fn hub(&self) -> Option<&Hub> {
        match (self.apart.get(), self.in_app.get()) {
            (Some(tasks), _) => Some(tasks.hub()),
            (None, Some((_, tasks))) if tasks.are_running() => Some(tasks.hub()),
            (None, Some(_)) => self.move_apart().ok(),
            (None, None) => Some(self.start_in_app(&Handle::try_current().ok()?)),
        }
    }

    /// A hub whose tasks run whenever the caller does.
    pub(crate) fn hub_to_wait_for(&self) -> io::Result<&Hub> {
        if let Some(tasks) = self.apart.get() {
            return Ok(tasks.hub());
        }
        let here = Handle::try_current().ok().map(|runtime| runtime.id());
        match (self.hub(), self.in_app.get()) {
            (Some(hub), Some(&(home, _))) if Some(home) == here => Ok(hub),
            _ => self.move_apart(),
        }
    }

    #[cold]
    fn start_in_app(&self, runtime: &Handle) -> &Hub {
        let _alone = self.starting.lock();
        let start = || (runtime.id(), Tasks::on(runtime, Hub::new(self.setup.clone())));
        self.apart.get().unwrap_or_else(|| &self.in_app.get_or_init(start).1).hub()
    }

    #[cold]
    fn move_apart(&self) -> io::Result<&Hub> {
        let _alone = self.starting.lock();
        if let Some(tasks) = self.apart.get() {
            return Ok(tasks.hub());
        }
        let (hub, former) = (Hub::new(self.setup.clone()), self.in_app.get().map(|(_, it)| it));
        // Or an outage would seem over until the new tasks had failed too.
        if let Some(cause) = former.and_then(|former| former.hub().trouble_lately()) {
            hub.note_failure(cause);
        }
        let tasks = Tasks::on_own_thread(hub)?;
        former.inspect(|former| former.retire());
        Ok(self.apart.get_or_init(|| tasks).hub())
    }
}

impl Store for Client {
    fn ask(&self, question: Question<'_>) -> Result<(), Unasked> {
        let hub = if question.is_awaited() { self.hub_to_wait_for().ok() } else { self.hub() };
        hub.ok_or(Unasked::Down)?.with_inbox(question.key(), |inbox| inbox.ask(question))
    }

    fn reaches(&self, key: u64) -> bool {
        self.hub().is_some_and(|hub| hub.with_inbox(key, |inbox| inbox.is_open()))
    }

    fn enrol(&self, member: Weak<Member>) {
        self.setup.roll.enrol(member);
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.setup.seeds.addresses.iter().map(ToString::to_string)).finish()
    }
}
