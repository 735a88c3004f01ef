//! The numbers that shape the controller. Times are seconds.
//!
//! Several are rough scales that serve in more than one place, as their comments say. After changing
//! one, run `cargo run --release -p tower-weir-bench --bin overload -- random 0 2000`, and then
//! `-- seeds`. Each prints what is missed.

// Estimating

/// Shorter latencies count as this long. A queue of a few milliseconds harms nobody, and the
/// operating system's jitter is as large.
pub(crate) const MIN_BASELINE: f64 = 0.001;
/// An answer quicker than this share of the baseline counts as a fraction of one, so that cache hits
/// do not hide what the other requests go through.
pub(crate) const QUICK: f64 = 0.25;
/// The answers in a mean latency: enough to tell `SLOW` from chance when latencies vary widely.
pub(crate) const SAMPLES: f64 = 32.0;
/// The answers in a mean that is needed soon, and the most that one answer takes off a window.
pub(crate) const FEW_SAMPLES: f64 = 8.0;
/// The baselines in a mean rate: long enough to smooth a burst, and short enough to see a surge.
pub(crate) const RATE_MEMORY: f64 = 8.0;
/// How far the baseline may rise, and the peak fall, in a round trip. A change over minutes is
/// followed, and an overload that builds in seconds is not.
pub(crate) const DRIFT: f64 = 0.01;
/// Latency of this many baselines is more than noise. It is the factor wherever a figure must be
/// clearly above another.
pub(crate) const SLOW: f64 = 2.0;
/// If a full window makes latency this many times that of a half-full one, the crowd is the cause. A
/// saturated service gives 2 or more, and one that is only slower gives 1.
pub(crate) const CROWDED: f64 = 1.5;
/// Demand of this many peaks is a surge. Less could be the chance ups and downs of the usual traffic.
pub(crate) const SURGE: f64 = 1.3;
/// Demand of this many times the present throughput makes a backlog that will not drain by itself.
pub(crate) const BEHIND: f64 = 1.15;
/// A request that runs this many times longer than later ones is a long poll, not a slow answer.
pub(crate) const LONG: f64 = 10.0;
/// This many baselines with next to no answers is a stall, which no queue that we allow explains. No
/// time scale of the controller is longer.
pub(crate) const STALL: f64 = 100.0;
/// Only an answer that took this long can show that others are long polls. A quicker one may be a
/// cache hit that has overtaken the misses.
pub(crate) const MIN_WORK: f64 = 0.005;

// Holding

/// The window before anything is known. It is small, so that the first answers show the unloaded
/// latency even on a few cores, but it holds the six requests that a browser sends at once.
pub(crate) const INITIAL_WINDOW: f64 = 6.0;
/// The window of a healthy route, in peaks. A dependency may slow this much before anyone is held,
/// and an overload makes the service no slower than this, so a longer latency is an outlier.
pub(crate) const HEADROOM: f64 = 5.0;
/// The same in a surge, when an overload is likelier than a slower dependency.
pub(crate) const TIGHT_HEADROOM: f64 = 2.5;
/// The slots that a prompt answer adds to a full window, which then triples in a round trip.
pub(crate) const FAST_GROWTH: f64 = 2.0;
/// The slots that any answer adds to a full window. If the service is only slower, that grows the
/// window exponentially. If it is saturated, its queue grows by a twentieth of a second each second.
pub(crate) const SLOW_GROWTH: f64 = 0.05;
/// The shortest delay that people notice. A window in which nothing is answered doubles this often,
/// as nothing tells a slow service from a stuck one. A route is new until its latencies add up to
/// this, and nothing quicker is taken for a stall or for a route's first long poll.
pub(crate) const STARTUP: f64 = 1.0;
/// The same for a burst that has ended. It is a bounded amount of work, so it is safe to let in sooner.
pub(crate) const BURST_DOUBLING: f64 = 0.15;
/// The longest wait where the user has set none, for callers who never give up.
pub(crate) const DEFAULT_WAIT: f64 = 30.0;

// Detecting harm

/// A caller who leaves has timed out only if it waited this share of what the oldest waiter has.
/// Timeouts take the oldest, while those who leave for their own reasons are of any age.
pub(crate) const OLD: f64 = 0.7;
/// Shedding starts when timeouts are this share of the recent arrivals and ends of requests. An
/// overload of 13% reaches it.
pub(crate) const HARM: f64 = 0.06;
/// A request that has used this share of its caller's patience is as good as late.
pub(crate) const LAST_CHANCE: f64 = 0.9;

// Shedding

/// The latency to steer to, in baselines: enough to keep a pool busy, too little to make cores thrash.
pub(crate) const TARGET: f64 = 4.0 / 3.0;
/// The slots added to the window in each round trip. As in TCP, this makes competing windows converge.
/// It is also the least window, and the least rise in demand that counts as a surge.
pub(crate) const ADDITIVE: f64 = 0.5;
/// What is left of those slots, and of the window's floor, while more important requests wait. A
/// trickle must go on, to find out when the bottleneck is free, or was never shared.
pub(crate) const OUTRANKED: f64 = 0.1;
/// The share of the window left during a probe. Times `TARGET` it must be under 1, or a probe would
/// not empty the service's queue and the baseline would creep up.
pub(crate) const PROBE_WINDOW: f64 = 2.0 / 3.0;
/// The baselines from one probe to the next.
pub(crate) const PROBE_PERIOD: f64 = 16.0;
/// The share of that period that a probe takes: one round trip to drain, and a few to measure.
pub(crate) const PROBE_SHARE: f64 = 0.25;
/// The share of the time scale for which a request waits before it is refused. That smooths
/// the gaps between arrivals, and leaves the caller time to try elsewhere.
pub(crate) const WAIT_SHARE: f64 = 0.25;
/// The window stays tight for this many time scales after the last refusal, since letting a fragile
/// service go too soon costs another round of timeouts.
pub(crate) const RECOVERY: f64 = 4.0;
