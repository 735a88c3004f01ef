//! One watched layer.

mod conditions;
mod counts;
mod state;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tower_weir_core::{AnyHandle, EventKind, Gauges, Reason, Stats};

pub(crate) use self::conditions::Conditions;
pub(crate) use self::counts::Counts;
pub(crate) use self::state::State;
use crate::event_log::{EventLog, Severity};
use crate::history::{History, RECENT_SECONDS, Recent};
use crate::{Condition, truncated};

/// A rule that has been idle for this many ticks is read only once in that many, until it has a
/// request or an event.
const IDLE_TICKS: u64 = 15;
/// The most changes of state that are kept from one tick to the next.
const MAX_PENDING_EVENTS: usize = 256;
/// How many requests a rule times each second: enough for a 99th percentile, at little cost.
const TIMED_PER_SECOND: f64 = 1_000.0;

type Inbox = Mutex<VecDeque<(SystemTime, EventKind)>>;

pub(crate) struct Rule {
    pub(crate) name: Arc<str>,
    pub(crate) handle: AnyHandle,
    pub(crate) stats: Stats,
    pub(crate) history: History<{ Counts::SERIES.len() }>,
    pub(crate) conditions: Conditions,
    recent: Recent<Counts>,
    /// The ticks since anything happened.
    idle_ticks: u64,
    inbox: Arc<Inbox>,
    /// How many had been refused when the present run of refusals began.
    refusing_from: Option<u64>,
}

impl Rule {
    pub(crate) fn new(name: Arc<str>, handle: AnyHandle) -> Self {
        let inbox = Arc::<Inbox>::default();
        let weak_inbox = Arc::downgrade(&inbox);
        handle.reporter().on_change(move |event| {
            let Some(inbox) = weak_inbox.upgrade() else { return };
            let mut inbox = inbox.lock();
            if inbox.len() == MAX_PENDING_EVENTS {
                inbox.pop_front();
            }
            inbox.push_back((SystemTime::now(), event.kind.clone()));
        });
        handle.measure_latency();
        Self {
            name,
            stats: handle.reporter().stats(Gauges::default()),
            handle,
            history: History::default(),
            conditions: Conditions::default(),
            recent: Recent::default(),
            idle_ticks: 0,
            inbox,
            refusing_from: None,
        }
    }

    pub(crate) fn kind(&self) -> &'static str {
        self.handle.reporter().kind().as_str()
    }

    /// Follows a layer that replaces the one that it had.
    pub(crate) fn follow(&mut self, layer: AnyHandle) {
        if !layer.is_same_version(&self.handle) {
            self.idle_ticks = 0;
        }
        self.handle = layer;
    }

    /// Whether nothing has happened for so long that its numbers are seldom read.
    pub(crate) fn is_dormant(&self) -> bool {
        self.idle_ticks >= IDLE_TICKS
    }

    /// Whether it has ever had a request, or is in trouble.
    pub(crate) fn is_used(&self) -> bool {
        self.handle.reporter().decisions() > 0 || self.conditions.unresolved().next().is_some()
    }

    /// Begins a tick. Returns `None` if the rule need not be read in it.
    pub(crate) fn sampler(&mut self) -> Option<Sampler> {
        let Stats { admitted, refused, delayed, now, .. } = &self.stats;
        let is_idle = self.handle.reporter().decisions() == admitted + refused + delayed
            && now.in_flight.unwrap_or(0) + now.queued.unwrap_or(0) == 0
            && self.recent.is_empty()
            && self.conditions.unresolved().next().is_none()
            && self.inbox.lock().is_empty();
        self.idle_ticks = if is_idle { self.idle_ticks + 1 } else { 0 };
        if self.is_dormant() && !self.idle_ticks.is_multiple_of(IDLE_TICKS) {
            self.history.repeat_last();
            return None;
        }
        Some(Sampler { handle: self.handle.clone(), inbox: self.inbox.clone() })
    }

    /// Identifies the rule for as long as it, or a [`Sampler`] of it, lives.
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.inbox).addr()
    }

    /// The sum of the last `seconds` ticks, up to [`RECENT_SECONDS`].
    pub(crate) fn last(&self, seconds: usize) -> Counts {
        self.recent.last(seconds)
    }

    pub(crate) fn tick(&mut self, sample: Sample, elapsed: Duration, event_log: &EventLog) {
        for (at, event) in sample.events {
            event_log.event(at, &self.name, &event);
            self.conditions.on_event(at, &event);
        }
        let before = std::mem::replace(&mut self.stats, sample.stats);
        self.conditions
            .tick(State::of(self.handle.reporter().kind(), &self.stats.now), &self.stats.now);

        let shed = self.conditions.unresolved().any(|it| it.condition == Condition::Shedding);
        let counts = Counts::between(&before, &self.stats, elapsed, shed);
        let one_in = counts.per_second(counts.admitted) / TIMED_PER_SECOND;
        self.handle.reporter().time_one_in(one_in as u32);
        self.history.push(counts.point(&self.stats.now));
        self.recent.push(counts);
        self.note_refusals(before.refused, event_log);
    }

    /// Why it refuses for this reason, naming the limits that are exceeded.
    pub(crate) fn explain(&self, reason: Reason) -> String {
        match (reason, &self.stats.now) {
            (Reason::CircuitOpen, Gauges { state: Some("closed"), .. }) => {
                "the circuit breaker is refusing a failing caller, or has just closed".into()
            }
            (Reason::RateLimited, Gauges { exceeded, .. }) if !exceeded.is_empty() => {
                let mut limits = exceeded.clone();
                limits.sort();
                truncated(format_args!("{}: {}", reason.describe(), limits.join(", ")))
            }
            _ => reason.describe().into(),
        }
    }

    /// Logs when refusals start and when they stop, rather than each one.
    fn note_refusals(&mut self, refused_before: u64, event_log: &EventLog) {
        match (self.refusing_from, self.last(RECENT_SECONDS).reasons().first()) {
            (None, Some((reason, _))) => {
                self.refusing_from = Some(refused_before);
                event_log.note(
                    &self.name,
                    format!("began refusing: {}", reason.describe()),
                    Severity::Warning,
                );
            }
            (Some(from), None) => {
                self.refusing_from = None;
                let count = self.stats.refused - from;
                event_log.note_about(
                    "stopped refusing",
                    &self.name,
                    format!("stopped refusing, after {count} in all"),
                    Severity::Info,
                );
            }
            _ => {}
        }
    }
}

/// Reads a rule without the registry's lock: a layer may take long over its gauges, or call its
/// users' listeners.
pub(crate) struct Sampler {
    handle: AnyHandle,
    inbox: Arc<Inbox>,
}

pub(crate) struct Sample {
    events: VecDeque<(SystemTime, EventKind)>,
    stats: Stats,
}

impl Sampler {
    /// The rule's [`id`](Rule::id), with its events since the last tick and its statistics.
    pub(crate) fn read(&self) -> (usize, Sample) {
        self.handle.reporter().callers().expire();
        // Events first: the gauges are then at least as new as they are.
        let events = std::mem::take(&mut *self.inbox.lock());
        (Arc::as_ptr(&self.inbox).addr(), Sample { events, stats: self.handle.stats() })
    }
}

/// Whether the layer is on and out of shadow mode.
pub(crate) fn is_enforced(layer: &AnyHandle) -> bool {
    layer.reporter().is_enabled() && !layer.reporter().is_shadow()
}
