//! The part of a layer that is the same for every kind.

use std::fmt;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use super::mistake::Mistakes;
use super::stats::Counters;
use super::{Controls, Event, EventKind, Gauges, Label, Stats};
use crate::callers::{CallerState, Callers};
use crate::{BuildError, Clock, LayerKind, Nanos, Reason, Refusal, RequestHead};

/// Refusals are logged at most this often.
const LOG_INTERVAL: Nanos = 10_000_000_000;

/// It is given the request too, when the event is the refusal of one.
pub(crate) type Listener = Arc<dyn Fn(&Event, Option<&RequestHead<'_>>) + Send + Sync>;

pub(crate) fn event_listener(listener: impl Fn(&Event) + Send + Sync + 'static) -> Listener {
    Arc::new(move |event, _| listener(event))
}

pub(crate) fn refusal_listener(
    listener: impl Fn(&Event, &RequestHead<'_>) + Send + Sync + 'static,
) -> Listener {
    Arc::new(move |event, request| {
        if let Some(request) = request {
            listener(event, request);
        }
    })
}

/// Settings that a running layer can change, as bits of one word that each request reads.
#[derive(Clone, Copy)]
pub(crate) enum Switch {
    Off = 1,
    Shadow = 2,
    /// A monitor counts its callers.
    Watched = 4,
    Timed = 8,
    /// See [`RequestHead::parts`](crate::RequestHead::parts).
    NeedsParts = 16,
    HasBlocks = 32,
    Banning = 64,
}

#[derive(Clone, Default)]
struct Listeners {
    /// A replacement that brings listeners of its own replaces these.
    from_builder: Vec<Listener>,
    from_handles: Vec<Listener>,
    changes_only: Vec<Listener>,
}

impl Listeners {
    fn of_every_event(&self) -> impl Iterator<Item = &Listener> {
        self.from_builder.iter().chain(&self.from_handles)
    }
}

/// A layer's name, clock, switches, counts and listeners.
pub struct Reporter {
    kind: LayerKind,
    label: Arc<Label>,
    clock: Clock,
    switches: AtomicU8,
    /// Those of the layer that was activated last. `switches` has a copy for guards to read.
    controls: Mutex<Arc<Controls>>,
    pub(super) counters: Counters,
    pub(super) mistakes: Mistakes,
    /// Unset until there is a listener, which keeps refusals quick and an idle layer small.
    listeners: OnceLock<ArcSwap<Listeners>>,
    timed_one_in: AtomicU32,
    next_log: AtomicU64,
    pub(crate) callers: OnceLock<Box<CallerState>>,
}

impl Reporter {
    pub(crate) fn new(kind: LayerKind, label: Label, clock: Clock) -> Self {
        Self {
            kind,
            label: Arc::new(label),
            clock,
            switches: AtomicU8::new(0),
            controls: Mutex::default(),
            counters: Counters::default(),
            mistakes: Mistakes::default(),
            listeners: OnceLock::new(),
            timed_one_in: AtomicU32::new(1),
            next_log: AtomicU64::new(0),
            callers: OnceLock::new(),
        }
    }

    /// The kind of layer.
    pub fn kind(&self) -> LayerKind {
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

    #[doc(hidden)]
    #[inline]
    pub fn callers(&self) -> Callers<'_> {
        Callers(self)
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

    pub(crate) fn apply(&self, controls: &Arc<Controls>, listeners: &[Listener]) {
        let mut active = self.controls.lock();
        *active = controls.clone();
        self.set(Switch::Shadow, controls.shadow.load(Relaxed));
        self.set(Switch::Off, controls.is_disabled());
        if !listeners.is_empty() {
            self.edit_listeners(|all| all.from_builder = listeners.to_vec());
        }
    }

    /// Turns shadow mode on or off.
    pub fn set_shadow(&self, shadow: bool) {
        let active = self.controls.lock();
        active.shadow.store(shadow, Relaxed);
        self.set(Switch::Shadow, shadow);
    }

    /// Turns the layer on or off.
    pub fn set_enabled(&self, enabled: bool) {
        let active = self.controls.lock();
        active.disabled.store(!enabled, Relaxed);
        self.set(Switch::Off, !enabled);
    }

    /// The share of requests being refused at random.
    pub fn refuse_share(&self) -> f64 {
        self.controls.lock().drop_ratio.share()
    }

    /// Refuses this share of requests, from 0 to 1, at random.
    pub fn set_refuse_share(&self, share: f64) -> Result<(), BuildError> {
        self.controls.lock().set_refuse_share(BuildError::check_share("refuse_share", share)?);
        Ok(())
    }

    /// Adds a listener for every event.
    pub fn on_event(&self, listener: impl Fn(&Event) + Send + Sync + 'static) {
        let listener = event_listener(listener);
        self.edit_listeners(|all| all.from_handles.push(listener.clone()));
    }

    /// Adds a listener for each request that is refused, or would be in shadow mode.
    pub fn on_refusal(&self, listener: impl Fn(&Event, &RequestHead<'_>) + Send + Sync + 'static) {
        let listener = refusal_listener(listener);
        self.edit_listeners(|all| all.from_handles.push(listener.clone()));
    }

    /// Adds a listener for changes of state alone, so that refusals and delays cost no more.
    pub fn on_change(&self, listener: impl Fn(&Event) + Send + Sync + 'static) {
        let listener = event_listener(listener);
        self.edit_listeners(|all| all.changes_only.push(listener.clone()));
    }

    fn edit_listeners(&self, edit: impl Fn(&mut Listeners)) {
        self.listeners.get_or_init(ArcSwap::default).rcu(|listeners| {
            let mut listeners = Listeners::clone(listeners);
            edit(&mut listeners);
            listeners
        });
    }

    /// Measures latencies from now on.
    pub fn measure_latency(&self) {
        self.set(Switch::Timed, true);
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

    /// The admissions, refusals and delays so far: a cheap way to see that a layer is idle.
    pub fn decisions(&self) -> u64 {
        self.counters.decisions()
    }

    /// Counts a request that goes on to the inner service.
    #[inline]
    pub fn record_admitted(&self) {
        self.counters.local().admitted.add(1);
        self.trace("admitted");
    }

    #[inline]
    pub(crate) fn trace(&self, decision: &str) {
        // The event's code is large, and would keep its callers from being inlined.
        #[cold]
        fn emit(layer: &str, decision: &str) {
            tracing::trace!(target: "tower_weir", layer, "{decision}");
        }
        if tracing::level_enabled!(tracing::Level::TRACE) {
            emit(self.name(), decision);
        }
    }

    /// Counts and announces a request that has to wait. Call it outside any lock.
    pub fn record_delayed(&self) {
        self.counters.local().delayed.add(1);
        tracing::debug!(target: "tower_weir", layer = self.name(), "delayed");
        self.tell_listeners(None, || EventKind::Delayed);
    }

    pub(crate) fn record_latencies(&self, latency: Nanos, count: u32) {
        self.counters.local().latencies.lock().record(Duration::from_nanos(latency), count);
    }

    /// Counts how long a request waited for its decision.
    pub fn record_wait(&self, waited: Duration) {
        self.counters.local().waits.lock().record(waited, 1);
    }

    /// Logs and announces a change of state. Call it outside any lock.
    pub fn emit(&self, change: EventKind) {
        let event = Event { layer: self.label.name.clone(), kind: change };
        let listeners = self.listeners.get().map(ArcSwap::load_full).unwrap_or_default();
        let layer = &*event.layer;
        let change = &event.kind;
        if change.is_trouble() {
            tracing::warn!(target: "tower_weir", layer, "{change}");
        } else {
            tracing::info!(target: "tower_weir", layer, "{change}");
        }
        for listener in listeners.of_every_event().chain(&listeners.changes_only) {
            listener(&event, None);
        }
    }

    /// Counts a decision that is made outside tower, minding the layer's switches. `None` means
    /// that the call goes ahead with no permit: the layer is off, or in shadow mode.
    pub fn decide<P>(
        &self,
        decide: impl FnOnce() -> Result<P, Refusal>,
    ) -> Result<Option<P>, Refusal> {
        if !self.is_enabled() {
            return Ok(None);
        }
        let permit = decide().map(Some).or_else(|mut refusal| {
            let shadow = self.is_shadow();
            self.record_refusal(&mut refusal, shadow);
            if shadow { Ok(None) } else { Err(refusal) }
        })?;
        self.record_admitted();
        Ok(permit)
    }

    /// Puts the layer's name on a refusal, counts it and tells the listeners.
    pub fn record_refusal(&self, refusal: &mut Refusal, shadow: bool) {
        self.record_refusal_of(refusal, shadow, None);
    }

    pub(crate) fn record_refusal_of(
        &self,
        refusal: &mut Refusal,
        shadow: bool,
        request: Option<&RequestHead<'_>>,
    ) {
        // A policy passes on the refusals of its rules, which have logged them.
        let is_own = refusal.layer.is_none();
        refusal.layer.get_or_insert_with(|| self.label.clone());
        let local = self.counters.local();
        if shadow {
            local.would_refuse.add(1);
            self.tell_listeners(request, || EventKind::WouldRefuse(refusal.clone()));
        } else {
            local.refused[refusal.reason() as usize].add(1);
            self.tell_listeners(request, || EventKind::Refused(refusal.clone()));
        }
        if is_own {
            tracing::debug!(
                target: "tower_weir",
                layer = self.name(),
                kind = self.kind.as_str(),
                reason = refusal.reason().as_str(),
                retry_after = refusal.retry_after().map(tracing::field::debug),
                shadow,
                "refused: {}",
                refusal.reason().describe(),
            );
        }
        self.warn_of_suspected();
        let now = self.clock.now();
        let due = self.next_log.load(Relaxed);
        if is_own
            && now >= due
            && self.next_log.swap(now.saturating_add(LOG_INTERVAL), Relaxed) == due
        {
            self.log_refusals(refusal.reason(), shadow);
        }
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

    fn tell_listeners(&self, request: Option<&RequestHead<'_>>, kind: impl FnOnce() -> EventKind) {
        let Some(listeners) = self.listeners.get().map(|all| all.load()) else { return };
        if listeners.of_every_event().next().is_some() {
            let event = Event { layer: self.label.name.clone(), kind: kind() };
            listeners.of_every_event().for_each(|listener| listener(&event, request));
        }
    }
}

impl fmt::Debug for Reporter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reporter").field("name", &self.name()).finish_non_exhaustive()
    }
}
