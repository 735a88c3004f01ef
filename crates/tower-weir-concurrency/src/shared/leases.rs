//! This instance's leases on slots in a store.
//!
//! Each key that is in use here has a task, which tells the store how many slots it holds and asks
//! for more. It makes one call at a time, so the store sees its reports in order, and requests that
//! arrive during a call share the next. The task ends with the key's last slot, so an idle limit
//! sends nothing.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};
use tower_weir_rate::shared::{SLOT_LEASE, SlotReport, Store};

/// A third of the lease, so that one late renewal loses nothing.
const RENEW_EVERY: Duration = Duration::from_secs(SLOT_LEASE.as_secs() / 3);
/// How often a task looks whether the store has gone down or come back.
const CHECK_EVERY: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub(super) struct Leases {
    pub(super) store: Arc<dyn Store>,
    rule: Box<str>,
    holder: u64,
    /// The task of each key's digest. Its messages are bounded by the layer's local slots.
    tasks: Mutex<HashMap<u64, UnboundedSender<Message>>>,
}

/// The most slots that a key may have.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Allowance {
    /// Over all instances.
    pub(super) max: u32,
    /// On this instance, while the store cannot be reached.
    pub(super) in_outage: u32,
}

/// Why there is no slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Denied {
    ByStore,
    InOutage,
}

type Reply = oneshot::Sender<Result<Lease, Denied>>;

#[derive(Debug)]
enum Message {
    Acquire(Allowance, Reply),
    Release,
}

/// One slot in the store. Dropping it gives the slot back.
#[derive(Debug)]
pub(crate) struct Lease(UnboundedSender<Message>);

impl Drop for Lease {
    fn drop(&mut self) {
        // If the task has gone with its runtime, the lease expires.
        _ = self.0.send(Message::Release);
    }
}

impl Leases {
    pub(super) fn new(store: Arc<dyn Store>, rule: &str) -> Arc<Self> {
        let holder = RandomState::new().hash_one(0);
        Arc::new(Self { store, rule: rule.into(), holder, tasks: Mutex::default() })
    }

    pub(super) async fn acquire(
        self: &Arc<Self>,
        key: u64,
        allowance: Allowance,
    ) -> Result<Lease, Denied> {
        let (reply, answer) = oneshot::channel();
        self.send(key, Message::Acquire(allowance, reply));
        answer.await.unwrap_or(Err(Denied::InOutage))
    }

    fn send(self: &Arc<Self>, key: u64, message: Message) {
        // The lock is held while sending, so that a task cannot end with a message on its way.
        let mut tasks = self.tasks.lock();
        if tasks.get(&key).is_none_or(UnboundedSender::is_closed) {
            let (sender, inbox) = unbounded_channel();
            let task = KeyTask {
                leases: self.clone(),
                key,
                sender: sender.clone(),
                held: 0,
                allowance: Allowance::default(),
                asking: Vec::new(),
                is_stale: false,
                last_reported: None,
            };
            tokio::spawn(task.run(inbox));
            tasks.insert(key, sender);
        }
        _ = tasks[&key].send(message);
    }
}

struct KeyTask {
    leases: Arc<Leases>,
    key: u64,
    sender: UnboundedSender<Message>,
    held: u32,
    allowance: Allowance,
    asking: Vec<Reply>,
    /// Whether the store's count may differ from `held`.
    is_stale: bool,
    /// When a report last went to a store that was thought to be up.
    last_reported: Option<Instant>,
}

impl KeyTask {
    async fn run(mut self, mut inbox: UnboundedReceiver<Message>) {
        loop {
            if let Ok(Some(first)) = timeout(CHECK_EVERY, inbox.recv()).await {
                self.receive(first);
                while let Ok(next) = inbox.try_recv() {
                    self.receive(next);
                }
            }
            // A store that has been down may have lost its data.
            self.is_stale |= !self.leases.store.is_reachable(self.key);
            if self.is_stale || !self.asking.is_empty() || !self.has_reported_within(RENEW_EVERY) {
                self.report().await;
            }
            // After a failed release it goes on trying, for as long as the lease would last.
            if self.held == 0 && !(self.is_stale && self.has_reported_within(SLOT_LEASE)) {
                let mut tasks = self.leases.tasks.lock();
                if inbox.is_empty() {
                    tasks.remove(&self.key);
                    return;
                }
            }
        }
    }

    fn receive(&mut self, message: Message) {
        match message {
            Message::Acquire(allowance, reply) => {
                self.allowance = allowance;
                self.asking.push(reply);
            }
            Message::Release => {
                self.held -= 1;
                self.is_stale = true;
            }
        }
    }

    fn has_reported_within(&self, time: Duration) -> bool {
        self.last_reported.is_some_and(|at| at.elapsed() < time)
    }

    /// Reports what is held, and answers those who are asking.
    async fn report(&mut self) {
        let Leases { store, rule, holder, .. } = &*self.leases;
        if store.is_reachable(self.key) {
            self.last_reported = Some(Instant::now());
        }
        let granted = store.report_slots(SlotReport {
            rule,
            key: self.key,
            holder: *holder,
            held: self.held,
            wanted: self.asking.len() as u32,
            max: self.allowance.max,
        });
        let granted = granted.await;
        self.is_stale = granted.is_none();
        let (limit, denied) = match granted {
            Some(granted) => (self.held.saturating_add(granted), Denied::ByStore),
            None => (self.allowance.in_outage, Denied::InOutage),
        };
        for reply in self.asking.drain(..) {
            let is_granted = self.held < limit;
            self.held += u32::from(is_granted);
            // If the caller has left, the lease is dropped here and so comes back.
            _ = reply.send(is_granted.then(|| Lease(self.sender.clone())).ok_or(denied));
        }
    }
}
