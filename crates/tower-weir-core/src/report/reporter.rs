//! The part of a layer that is the same for every kind.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering::Relaxed};

use arc_swap::ArcSwap;

use super::stats::Counters;
use super::{Event, EventKind, Gauges, Label, Stats};
use crate::chores::announce;
use crate::lever::Lever;
use crate::{BuildError, Clock, Nanos, Reason, Refusal};

/// Refusals are logged at most this often.
const LOG_INTERVAL: Nanos = 10_000_000_000;

pub(crate) type Listener = Arc<dyn Fn(&Event) + Send + Sync>;

/// Settings that a running layer can change, as bits of one word that each request reads.
#[derive(Clone, Copy)]
pub(crate) enum Switch {
    Off = 1,
    Shadow = 2,
    Lever = 4,
    Timed = 8,
}

/// A layer's name, clock, switches, counts and listeners.
pub struct Reporter {
    kind: &'static str,
    label: Arc<Label>,
    clock: Clock,
    switches: AtomicU8,
    pub(crate) lever: Lever,
    counters: Counters,
    listeners: ArcSwap<Vec<Listener>>,
    change_listeners: ArcSwap<Vec<Listener>>,
    timed_one_in: AtomicU32,
    next_log: AtomicU64,
}

impl Reporter {
    pub(crate) fn new(kind: &'static str, label: Label, clock: Clock) -> Self {
        Self {
            kind,
            label: Arc::new(label),
            clock,
            switches: AtomicU8::new(0),
            lever: Lever::default(),
            counters: Counters::default(),
            listeners: ArcSwap::default(),
            change_listeners: ArcSwap::default(),
            timed_one_in: AtomicU32::new(1),
            next_log: AtomicU64::new(0),
        }
    }

    /// The kind of layer, such as `rate_limit`.
    pub fn kind(&self) -> &'static str {
        self.kind
    }

    /// The layer's name: printable ASCII with no quote or backslash.
    pub fn name(&self) -> &str {
        &self.label.name
    }

    /// The layer's clock.
    #[inline]
    pub fn clock(&self) -> &Clock {
        &self.clock
    }

    /// Whether the layer only reports what it would refuse.
    #[inline]
    pub fn is_shadow(&self) -> bool {
        self.is(Switch::Shadow)
    }

    /// Whether the layer looks at requests at all.
    #[inline]
    pub fn is_enabled(&self) -> bool {
        !self.is(Switch::Off)
    }

    #[inline]
    pub(crate) fn is(&self, switch: Switch) -> bool {
        self.switches.load(Relaxed) & switch as u8 != 0
    }

    pub(crate) fn set(&self, switch: Switch, on: bool) {
        if on {
            self.switches.fetch_or(switch as u8, Relaxed);
        } else {
            self.switches.fetch_and(!(switch as u8), Relaxed);
        }
    }

    pub(crate) fn set_refuse_share(&self, share: f64) -> Result<(), BuildError> {
        self.lever.set(BuildError::check_share("refuse_share", share)?);
        self.set(Switch::Lever, share > 0.0);
        Ok(())
    }

    pub(crate) fn listen(&self, listener: &Listener) {
        self.listeners.rcu(|listeners| [listeners, std::slice::from_ref(listener)].concat());
    }

    /// Adds a listener for changes of state alone, which costs refusals and delays nothing.
    pub fn on_change(&self, listener: impl Fn(&Event) + Send + Sync + 'static) {
        let added = [Arc::new(listener) as Listener];
        self.change_listeners.rcu(|listeners| [&listeners[..], &added].concat());
    }

    /// Measures the latency of one request in `n`, picked at random, and counts it `n` times.
    pub fn time_one_in(&self, n: u32) {
        self.timed_one_in.store(n.max(1), Relaxed);
        self.set(Switch::Timed, true);
    }

    /// How many requests the next one stands for, if it is to be timed.
    #[inline]
    pub(crate) fn pick_for_timing(&self) -> Option<u32> {
        let n = self.is(Switch::Timed).then(|| self.timed_one_in.load(Relaxed))?;
        (fastrand::u32(..n) == 0).then_some(n)
    }

    /// The counts so far, beside the guard's gauges.
    pub fn stats(&self, now: Gauges) -> Stats {
        self.counters.sum(now)
    }

    /// Counts a request that goes on to the inner service.
    #[inline]
    pub fn admitted(&self) {
        self.counters.local().admitted.add(1);
    }

    /// Counts and announces a request that has to wait. Call it outside any lock.
    pub fn delayed(&self) {
        self.counters.local().delayed.add(1);
        self.tell_listeners(|| EventKind::Delayed);
    }

    pub(crate) fn record_latencies(&self, latency: Nanos, count: u32) {
        self.counters.record_latency(latency, count.into());
    }

    /// Logs and announces a change of state. Call it outside any lock.
    pub fn changed(&self, change: EventKind) {
        let event = Event { layer: self.label.name.clone(), kind: change };
        let listeners = [self.listeners.load_full(), self.change_listeners.load_full()];
        announce(move || {
            let (layer, change) = (&*event.layer, &event.kind);
            if change.is_trouble() {
                tracing::warn!(target: "tower_weir", layer, "{change}");
            } else {
                tracing::info!(target: "tower_weir", layer, "{change}");
            }
            listeners.iter().flat_map(|list| list.iter()).for_each(|listener| listener(&event));
        });
    }

    /// Signs, counts and announces a refusal. Returns whether it stands: in shadow mode it does not.
    pub(crate) fn refused(&self, refusal: &mut Refusal) -> bool {
        // A policy passes on the refusals of its rules, which have logged them.
        let is_own = refusal.layer.is_none();
        refusal.layer.get_or_insert_with(|| self.label.clone());
        // A request that was waiting when the layer was switched off is not refused either.
        let shadow = self.is_shadow() || !self.is_enabled();
        let local = self.counters.local();
        if shadow {
            local.would_refuse.add(1);
            self.tell_listeners(|| EventKind::WouldRefuse(refusal.clone()));
        } else {
            local.refused[refusal.reason() as usize].add(1);
            self.tell_listeners(|| EventKind::Refused(refusal.clone()));
        }
        let (now, due) = (self.clock.now(), self.next_log.load(Relaxed));
        if is_own
            && now >= due
            && self.next_log.swap(now.saturating_add(LOG_INTERVAL), Relaxed) == due
        {
            self.log_refusals(refusal.reason(), shadow);
        }
        !shadow
    }

    #[cold]
    fn log_refusals(&self, reason: Reason, shadow: bool) {
        let layer = self.name();
        if reason == Reason::NoPeerAddress {
            return tracing::error!(
                target: "tower_weir",
                layer,
                "requests have no peer address to key on. With axum, serve \
                 `app.into_make_service_with_connect_info::<SocketAddr>()`; with tonic, turn on \
                 tower-weir's `tonic` feature; otherwise insert a `tower_weir::key::PeerAddr` \
                 into each request's extensions"
            );
        }
        let stats = self.stats(Gauges::default());
        let total = if shadow { stats.would_refuse } else { stats.refused };
        let verb = if shadow { "would refuse" } else { "refusing" };
        tracing::info!(target: "tower_weir", layer, total, "{verb}: {}", reason.describe());
    }

    fn tell_listeners(&self, kind: impl FnOnce() -> EventKind) {
        let listeners = self.listeners.load();
        if !listeners.is_empty() {
            let event = Event { layer: self.label.name.clone(), kind: kind() };
            listeners.iter().for_each(|listener| listener(&event));
        }
    }
}

impl fmt::Debug for Reporter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reporter").field("name", &self.name()).finish_non_exhaustive()
    }
}
