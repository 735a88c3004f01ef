//! The counts of one route and upstream.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use thread_local::ThreadLocal;
use tower_weir_core::Latencies;

use crate::history::{Point, Tally, millis, per_second};

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ending {
    pub(super) status: u16,
    /// Whether one of our layers refused it. That is no failure of the route, even as a 503.
    pub(super) is_refusal: bool,
}

impl Ending {
    /// What nginx logs for a client that left before its answer.
    pub(super) const CLIENT_LEFT: Self = Self { status: 499, is_refusal: false };
    pub(super) const ERROR: Self = Self { status: 500, is_refusal: false };

    fn is_failure(self) -> bool {
        self.status >= 500 && !self.is_refusal
    }
}

/// Counts the requests of one route that one upstream answered, or that none did.
#[derive(Debug)]
pub struct Meter {
    route: Arc<str>,
    upstream: Option<Arc<str>>,
    /// Each thread has its own lock, for which only the monitor ever contends. They are made at the
    /// first request, so that an idle route stays small.
    threads: OnceLock<Box<ThreadLocal<Mutex<Responses>>>>,
    /// Whether anything has been counted since the last tick.
    is_fresh: AtomicBool,
}

impl Meter {
    /// The `route` label of a gateway's requests that match none.
    pub const NO_ROUTE: &str = "(no route)";

    /// A meter that has counted nothing.
    pub fn new(route: Arc<str>, upstream: Option<Arc<str>>) -> Arc<Self> {
        Arc::new(Self { route, upstream, threads: OnceLock::new(), is_fresh: false.into() })
    }

    /// The route's name.
    pub fn route(&self) -> &Arc<str> {
        &self.route
    }

    /// The upstream's name.
    pub fn upstream(&self) -> Option<&Arc<str>> {
        self.upstream.as_ref()
    }

    /// Counts a try that the upstream failed, whether or not a retry then hides that.
    pub fn record_failed_try(&self) {
        self.update(|counts| counts.failed_tries += 1);
    }

    pub(super) fn record(&self, ending: Ending, latency: Duration) {
        self.update(|counts| counts.by_ending.entry(ending).or_default().record(latency, 1));
    }

    fn update(&self, change: impl FnOnce(&mut Responses)) {
        change(&mut self.threads.get_or_init(Box::default).get_or_default().lock());
        // Read first, so that threads do not take the cache line from each other.
        if !self.is_fresh.load(SeqCst) {
            self.is_fresh.store(true, SeqCst);
        }
    }

    pub(crate) fn is_used(&self) -> bool {
        self.threads.get().is_some()
    }

    /// All that has been counted.
    pub(crate) fn total(&self) -> Responses {
        let mut total = Responses::default();
        for thread in self.threads.get().into_iter().flat_map(|threads| threads.iter()) {
            total.merge(&thread.lock());
        }
        total
    }

    /// The total, if it may have changed since the last call.
    pub(super) fn total_if_fresh(&self) -> Option<Responses> {
        self.is_fresh.swap(false, SeqCst).then(|| self.total())
    }
}

/// Requests by how they ended, with their latencies.
#[derive(Debug, Default)]
pub(crate) struct Responses {
    by_ending: BTreeMap<Ending, Latencies>,
    pub(crate) failed_tries: u64,
    /// The length of the interval, if they are those of one.
    pub(crate) elapsed: Duration,
}

impl Responses {
    /// The names of a [`point`](Self::point)'s values.
    pub(crate) const SERIES: [&str; 6] = ["ok", "clientErrors", "refused", "failed", "p50", "p99"];

    pub(super) fn since(&self, earlier: &Self, elapsed: Duration) -> Self {
        let by_ending = self.by_ending.iter().map(|(ending, now)| {
            let before = earlier.by_ending.get(ending);
            (*ending, before.map_or_else(|| now.clone(), |before| now.since(before)))
        });
        Self {
            by_ending: by_ending.filter(|(_, latencies)| latencies.count() > 0).collect(),
            failed_tries: self.failed_tries - earlier.failed_tries,
            elapsed,
        }
    }

    pub(crate) fn by_status(&self) -> BTreeMap<u16, Latencies> {
        let mut by_status = BTreeMap::<_, Latencies>::new();
        for (ending, latencies) in &self.by_ending {
            by_status.entry(ending.status).or_default().merge(latencies);
        }
        by_status
    }

    fn count(&self, is_counted: impl Fn(Ending) -> bool) -> u64 {
        let counted = self.by_ending.iter().filter(|(ending, _)| is_counted(**ending));
        counted.map(|(_, latencies)| latencies.count()).sum()
    }

    pub(crate) fn requests(&self) -> u64 {
        self.count(|_| true)
    }

    /// The requests that were not refused.
    pub(crate) fn admitted(&self) -> u64 {
        self.count(|ending| !ending.is_refusal)
    }

    pub(crate) fn failed(&self) -> u64 {
        self.count(Ending::is_failure)
    }

    /// The commonest status among the failures.
    pub(super) fn usual_failure(&self) -> Option<u16> {
        let failures = self.by_ending.iter().filter(|(ending, _)| ending.is_failure());
        failures.max_by_key(|(_, latencies)| latencies.count()).map(|(ending, _)| ending.status)
    }

    /// Refusals are left out of the latencies, which they would flatter.
    pub(crate) fn point(&self) -> Point<{ Responses::SERIES.len() }> {
        let mut latencies = Latencies::default();
        let admitted = self.by_ending.iter().filter(|(ending, _)| !ending.is_refusal);
        admitted.for_each(|(_, more)| latencies.merge(more));
        let rate = |count| Some(per_second(count, self.elapsed));
        let values = [
            rate(self.count(|it| !it.is_refusal && it.status < 400)),
            rate(self.count(|it| !it.is_refusal && (400..500).contains(&it.status))),
            rate(self.count(|it| it.is_refusal)),
            rate(self.failed()),
            millis(latencies.quantile(0.5)),
            millis(latencies.quantile(0.99)),
        ];
        Point::new(values, None)
    }
}

impl Tally for Responses {
    fn merge(&mut self, other: &Self) {
        for (&ending, latencies) in &other.by_ending {
            self.by_ending.entry(ending).or_default().merge(latencies);
        }
        self.failed_tries += other.failed_tries;
        self.elapsed += other.elapsed;
    }

    fn is_empty(&self) -> bool {
        self.by_ending.is_empty() && self.failed_tries == 0
    }
}
