//! A layer's numbers.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use thread_local::ThreadLocal;

use crate::{Latencies, Reason};

/// What a layer has counted since it was built, and what it holds now.
///
/// ```
/// # use tower_weir_core::{Reason, Stats};
/// // For `handle.stats()`.
/// fn summarise(stats: &Stats) -> String {
///     format!("{} admitted, {} over the rate", stats.admitted, stats.refused_for(Reason::RateLimited))
/// }
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// Requests that went on to the inner service, apart from skipped ones.
    pub admitted: u64,
    /// Requests refused, for any reason.
    pub refused: u64,
    /// Requests admitted only because the layer is in shadow mode.
    pub would_refuse: u64,
    /// Requests that had to wait.
    pub delayed: u64,
    /// Requests that lacked the layer's key, and so shared one allowance.
    pub missing_key: u64,
    /// Requests that had a forwarding header, from a peer that is not a listed proxy.
    pub unlisted_proxy: u64,
    /// Times to the response head, once the layer is told to measure them.
    pub latencies: Latencies,
    /// How long requests waited for the layer's decision, if they had to.
    pub waits: Latencies,
    /// What the layer holds now.
    pub now: Gauges,
    refused_by_reason: [u64; Reason::ALL.len()],
}

impl Stats {
    /// Requests refused for one reason.
    pub fn refused_for(&self, reason: Reason) -> u64 {
        self.refused_by_reason[reason as usize]
    }
}

/// What a layer holds at one moment. `None` marks what does not apply to its kind.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gauges {
    /// Requests that hold a slot.
    pub in_flight: Option<u64>,
    /// Requests that are waiting.
    pub queued: Option<u64>,
    /// The limit in force: requests in flight, or units a second for a rate.
    pub limit: Option<f64>,
    /// A rate or bandwidth limit in words, such as `100/s and 50/day`, and one more for each plan.
    pub limits: Vec<String>,
    /// Those that have refused in the last few seconds, such as `50/day`.
    pub exceeded: Vec<String>,
    /// What a shared limit does while its store is down: `local`, `allow` or `refuse`.
    pub on_outage: Option<&'static str>,
    /// Keys in memory.
    pub keys: Option<u64>,
    /// The shedder's state, or that of the worst circuit breaker.
    pub state: Option<&'static str>,
    /// The shedder's estimate of latency without queueing.
    pub baseline: Option<Duration>,
    /// Circuit breakers that are open or half-open.
    pub open_breakers: Option<u64>,
    /// Whether the store of a shared limit can be reached.
    pub store_up: Option<bool>,
    /// The shedder's routes that are not healthy, the worst first, and at most 16. Its `limit`,
    /// `state` and `baseline` above are those of the worst route, or else of the busiest.
    pub routes: Vec<RouteStatus>,
}

/// What a load shedder is doing with one route.
#[derive(Clone, Debug, PartialEq)]
pub struct RouteStatus {
    /// The route, such as `/users/{id}`, or `POST /users/*/posts` if it was learned from paths.
    pub name: Arc<str>,
    /// `healthy`, `probing`, `saturated` or `shedding`.
    pub state: &'static str,
    /// Why, in words.
    pub cause: &'static str,
    /// How many of its requests may be in flight.
    pub limit: u64,
    /// How many are.
    pub in_flight: u64,
    /// How many are waiting.
    pub queued: u64,
    /// Its latency when nothing queues inside the service.
    pub baseline: Duration,
}

/// Counts kept per thread, so that counting needs no atomic read-modify-write and shares no cache
/// line. They are allocated at the first count, so that an idle layer stays small. A new thread takes
/// over the counts of one that has ended, so they grow only with the threads alive at once.
#[derive(Debug, Default)]
pub(super) struct Counters(OnceLock<Box<ThreadLocal<CachePadded<ThreadCounters>>>>);

#[derive(Debug, Default)]
pub(super) struct ThreadCounters {
    pub(super) admitted: Counter,
    pub(super) would_refuse: Counter,
    pub(super) delayed: Counter,
    pub(super) missing_key: Counter,
    /// Requests that were keyed by the address of their peer.
    pub(super) direct: Counter,
    pub(super) unlisted_proxy: Counter,
    pub(super) refused: [Counter; Reason::ALL.len()],
    /// Only a reader of the statistics ever contends for these two locks.
    pub(super) latencies: Mutex<Latencies>,
    pub(super) waits: Mutex<Latencies>,
}

/// Written by one thread only.
#[derive(Debug, Default)]
pub(super) struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub(super) fn add(&self, amount: u64) {
        self.0.store(self.get().wrapping_add(amount), Relaxed);
    }

    #[inline]
    pub(super) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

impl Counters {
    #[inline]
    pub(super) fn local(&self) -> &ThreadCounters {
        self.0.get().and_then(|threads| threads.get()).unwrap_or_else(|| self.add_thread())
    }

    #[cold]
    fn add_thread(&self) -> &CachePadded<ThreadCounters> {
        self.0.get_or_init(Box::default).get_or_default()
    }

    fn threads(&self) -> impl Iterator<Item = &CachePadded<ThreadCounters>> {
        self.0.get().into_iter().flat_map(|threads| threads.iter())
    }

    pub(super) fn decisions(&self) -> u64 {
        let of_thread = |thread: &CachePadded<ThreadCounters>| {
            let refused: u64 = thread.refused.iter().map(Counter::get).sum();
            thread.admitted.get() + thread.delayed.get() + refused
        };
        self.threads().map(of_thread).sum()
    }

    pub(super) fn sum(&self, now: Gauges) -> Stats {
        let mut stats = Stats { now, ..Stats::default() };
        for thread in self.threads() {
            stats.admitted += thread.admitted.get();
            stats.would_refuse += thread.would_refuse.get();
            stats.delayed += thread.delayed.get();
            stats.missing_key += thread.missing_key.get();
            stats.unlisted_proxy += thread.unlisted_proxy.get();
            stats.latencies.merge(&thread.latencies.lock());
            stats.waits.merge(&thread.waits.lock());
            for (total, count) in stats.refused_by_reason.iter_mut().zip(&thread.refused) {
                *total += count.get();
            }
        }
        stats.refused = stats.refused_by_reason.iter().sum();
        stats
    }
}
