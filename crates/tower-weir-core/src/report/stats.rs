//! A layer's numbers.

use std::sync::Arc;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use thread_local::ThreadLocal;

use crate::{Nanos, Reason, nanos};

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

/// A histogram of latencies.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Latencies {
    /// How many fell at or under each of [`BOUNDS`](Self::BOUNDS) and over the one before it.
    /// The last count is of those over every bound.
    pub counts: [u64; Latencies::BOUNDS.len() + 1],
    /// Their sum.
    pub total: Duration,
}

impl Latencies {
    /// The upper ends of the buckets.
    pub const BOUNDS: [Duration; 17] = [
        Duration::from_micros(100),
        Duration::from_micros(250),
        Duration::from_micros(500),
        Duration::from_millis(1),
        Duration::from_micros(2_500),
        Duration::from_millis(5),
        Duration::from_millis(10),
        Duration::from_millis(25),
        Duration::from_millis(50),
        Duration::from_millis(100),
        Duration::from_millis(250),
        Duration::from_millis(500),
        Duration::from_secs(1),
        Duration::from_millis(2_500),
        Duration::from_secs(5),
        Duration::from_secs(10),
        Duration::from_secs(30),
    ];
}

/// Counts kept per thread, so that counting needs no atomic read-modify-write and shares no cache
/// line. They are allocated at the first count, so that an idle layer stays small.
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
    latencies: [Counter; Latencies::BOUNDS.len() + 1],
    latency_micros: Counter,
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
        self.0.get_or_init(Box::default).get_or_default()
    }

    pub(super) fn record_latency(&self, latency: Nanos, count: u64) {
        let bucket = Latencies::BOUNDS.iter().take_while(|&&bound| latency > nanos(bound)).count();
        let local = self.local();
        local.latencies[bucket].add(count);
        local.latency_micros.add(latency.saturating_mul(count).saturating_add(500) / 1_000);
    }

    pub(super) fn sum(&self, now: Gauges) -> Stats {
        fn add_each(totals: &mut [u64], counts: &[Counter]) {
            totals.iter_mut().zip(counts).for_each(|(total, count)| *total += count.get());
        }
        let mut stats = Stats { now, ..Stats::default() };
        for thread in self.0.get().into_iter().flat_map(|threads| threads.iter()) {
            stats.admitted += thread.admitted.get();
            stats.would_refuse += thread.would_refuse.get();
            stats.delayed += thread.delayed.get();
            stats.missing_key += thread.missing_key.get();
            stats.unlisted_proxy += thread.unlisted_proxy.get();
            stats.latencies.total += Duration::from_micros(thread.latency_micros.get());
            add_each(&mut stats.refused_by_reason, &thread.refused);
            add_each(&mut stats.latencies.counts, &thread.latencies);
        }
        stats.refused = stats.refused_by_reason.iter().sum();
        stats
    }
}
