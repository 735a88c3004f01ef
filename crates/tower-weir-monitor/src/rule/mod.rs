//! One watched layer.

mod conditions;
mod counts;
mod state;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tower_weir_core::{AnyHandle, EventKind, Gauges, Stats};

pub(crate) use self::conditions::Conditions;
pub(crate) use self::counts::{ChartPoint, Counts};
pub(crate) use self::state::{State, rate_unit};
use crate::Condition;
use crate::event_log::{EventLog, Severity};

/// The seconds that the charts show.
pub(crate) const HISTORY_SECONDS: usize = 300;
/// The seconds over which the refused share is judged.
pub(crate) const RECENT_SECONDS: usize = 10;
/// The most changes of state that are kept from one tick to the next.
const MAX_PENDING_EVENTS: usize = 256;
/// How many requests a rule times each second: enough for a 99th percentile, at little cost.
const TIMED_PER_SECOND: f64 = 1_000.0;

type Inbox = Mutex<VecDeque<(SystemTime, EventKind)>>;

pub(crate) struct Rule {
    pub(crate) name: Arc<str>,
    pub(crate) handle: AnyHandle,
    pub(crate) stats: Stats,
    pub(crate) history: VecDeque<ChartPoint>,
    pub(crate) conditions: Conditions,
    recent: VecDeque<Counts>,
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
            push_bounded(
                &mut inbox.lock(),
                MAX_PENDING_EVENTS,
                (SystemTime::now(), event.kind.clone()),
            );
        });
        handle.measure_latency();
        Self {
            name,
            stats: handle.reporter().stats(Gauges::default()),
            handle,
            history: VecDeque::with_capacity(HISTORY_SECONDS),
            conditions: Conditions::default(),
            recent: VecDeque::new(),
            inbox,
            refusing_from: None,
        }
    }

    pub(crate) fn kind(&self) -> &'static str {
        self.handle.reporter().kind().as_str()
    }

    pub(crate) fn sampler(&self) -> Sampler {
        Sampler { handle: self.handle.clone(), inbox: self.inbox.clone() }
    }

    /// Identifies the rule for as long as it, or a [`Sampler`] of it, lives.
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.inbox).addr()
    }

    /// The sum of the last `seconds` ticks, up to [`RECENT_SECONDS`].
    pub(crate) fn last(&self, seconds: usize) -> Counts {
        self.recent.iter().rev().take(seconds).fold(Counts::default(), Counts::plus)
    }

    pub(crate) fn tick(&mut self, sample: Sample, elapsed: Duration, event_log: &EventLog) {
        for (at, event) in sample.events {
            event_log.event(at, &self.name, &event);
            self.conditions.on_event(&event);
        }
        let before = std::mem::replace(&mut self.stats, sample.stats);
        self.conditions
            .tick(State::of(self.handle.reporter().kind(), &self.stats.now), &self.stats.now);

        let shed = self.conditions.unresolved().any(|it| it.condition == Condition::Shedding);
        let counts = Counts::between(&before, &self.stats, elapsed, shed);
        let one_in = counts.per_second(counts.admitted) / TIMED_PER_SECOND;
        self.handle.reporter().time_one_in(one_in as u32);
        push_bounded(&mut self.history, HISTORY_SECONDS, ChartPoint::new(&counts, &self.stats.now));
        push_bounded(&mut self.recent, RECENT_SECONDS, counts);
        self.note_refusals(before.refused, event_log);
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
                event_log.note(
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
        // Events first: the gauges are then at least as new as they are.
        let events = std::mem::take(&mut *self.inbox.lock());
        (Arc::as_ptr(&self.inbox).addr(), Sample { events, stats: self.handle.stats() })
    }
}

/// Whether the layer is on and out of shadow mode.
pub(crate) fn is_enforced(layer: &AnyHandle) -> bool {
    layer.reporter().is_enabled() && !layer.reporter().is_shadow()
}

fn push_bounded<T>(queue: &mut VecDeque<T>, max: usize, item: T) {
    if queue.len() == max {
        queue.pop_front();
    }
    queue.push_back(item);
}
