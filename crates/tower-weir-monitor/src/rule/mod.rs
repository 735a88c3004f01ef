//! One watched layer.

mod tally;
mod troubles;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tower_weir_core::{AnyHandle, EventKind, Gauges, Stats};

pub(crate) use self::tally::{Point, Tally};
pub(crate) use self::troubles::{Troubles, is_shedding};
use crate::Condition;
use crate::journal::{Journal, News};

/// The seconds that the charts show.
pub(crate) const HISTORY: usize = 300;
/// The seconds over which the refused share is judged.
pub(crate) const RECENT: usize = 10;
/// The most changes of state that are kept from one tick to the next.
const INBOX: usize = 256;
/// Enough for a 99th percentile, and few enough that timing them costs nothing to speak of.
const TIMED_PER_SECOND: f64 = 1_000.0;

type Inbox = Mutex<VecDeque<(SystemTime, EventKind)>>;

pub(crate) struct Rule {
    pub(crate) name: Arc<str>,
    pub(crate) handle: AnyHandle,
    pub(crate) stats: Stats,
    pub(crate) history: VecDeque<Point>,
    pub(crate) troubles: Troubles,
    recent: VecDeque<Tally>,
    inbox: Arc<Inbox>,
    /// How many had been refused when the present run of refusals began.
    refusing_from: Option<u64>,
}

impl Rule {
    pub(crate) fn new(name: Arc<str>, handle: AnyHandle) -> Self {
        let inbox = Arc::<Inbox>::default();
        let mailbox = Arc::downgrade(&inbox);
        handle.reporter().on_change(move |event| {
            let Some(inbox) = mailbox.upgrade() else { return };
            push_within(&mut inbox.lock(), INBOX, (SystemTime::now(), event.kind.clone()));
        });
        handle.measure_latency();
        Self {
            name,
            stats: handle.reporter().stats(Gauges::default()),
            handle,
            history: VecDeque::with_capacity(HISTORY),
            troubles: Troubles::default(),
            recent: VecDeque::new(),
            inbox,
            refusing_from: None,
        }
    }

    pub(crate) fn kind(&self) -> &'static str {
        self.handle.reporter().kind().as_str()
    }

    pub(crate) fn probe(&self) -> Probe {
        Probe { handle: self.handle.clone(), inbox: self.inbox.clone() }
    }

    /// The same for as long as the rule or a probe of it lives.
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.inbox).addr()
    }

    /// The sum of the last `seconds` ticks, up to [`RECENT`].
    pub(crate) fn last(&self, seconds: usize) -> Tally {
        self.recent.iter().rev().take(seconds).fold(Tally::default(), Tally::plus)
    }

    pub(crate) fn tick(&mut self, sample: Sample, elapsed: Duration, journal: &Journal) {
        for (at, event) in sample.events {
            journal.event(at, &self.name, &event);
            self.troubles.hear(&event);
        }
        let before = std::mem::replace(&mut self.stats, sample.stats);
        self.troubles.tick(&self.stats.now);

        let shed = self.troubles.lately().any(|it| it.condition == Condition::Shedding);
        let tally = Tally::between(&before, &self.stats, elapsed, shed);
        let one_in = tally.per_second(tally.admitted) / TIMED_PER_SECOND;
        self.handle.reporter().time_one_in(one_in as u32);
        push_within(&mut self.history, HISTORY, Point::new(&tally, &self.stats.now));
        push_within(&mut self.recent, RECENT, tally);
        self.note_refusals(before.refused, journal);
    }

    /// A run of refusals makes two entries, however long it is.
    fn note_refusals(&mut self, refused_before: u64, journal: &Journal) {
        match (self.refusing_from, self.last(RECENT).reasons().first()) {
            (None, Some((reason, _))) => {
                self.refusing_from = Some(refused_before);
                journal.note(
                    &self.name,
                    format!("began refusing: {}", reason.describe()),
                    News::Mixed,
                );
            }
            (Some(from), None) => {
                self.refusing_from = None;
                let count = self.stats.refused - from;
                journal.note(
                    &self.name,
                    format!("stopped refusing, after {count} in all"),
                    News::Good,
                );
            }
            _ => {}
        }
    }
}

/// Reads a rule without the registry's lock: a layer may take long over its gauges, or call its
/// users' listeners.
pub(crate) struct Probe {
    handle: AnyHandle,
    inbox: Arc<Inbox>,
}

pub(crate) struct Sample {
    events: VecDeque<(SystemTime, EventKind)>,
    stats: Stats,
}

impl Probe {
    /// The rule's [`id`](Rule::id), and its news.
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

fn push_within<T>(queue: &mut VecDeque<T>, most: usize, item: T) {
    if queue.len() == most {
        queue.pop_front();
    }
    queue.push_back(item);
}
