//! The tables that become layers. Their keys are the methods of the layers' builders.

use crate::{Exemption, FixedResponse, KeyChoice, List, OneOrMore, Quantity, Share, Time};

table! {
    /// A limit on requests in a span of time.
    pub struct RateRule: Match {
        /// The rule's name.
        pub name: Option<String>,
        /// Such as `100/s`.
        pub rate: Quantity,
        /// How the rate is enforced.
        pub algorithm: Option<Algorithm>,
        /// Requests that may come at once.
        pub burst: Option<u64>,
        /// What tells callers apart.
        #[serde(default)]
        pub key: OneOrMore<KeyChoice>,
        /// Shares the limit through Redis.
        pub shared: Option<Sharing>,
        /// Refuses nothing.
        #[serde(default)]
        pub shadow: bool,
        /// Requests that pass uncounted.
        #[serde(default)]
        pub skip: List<Exemption>,
    }
}

table! {
    /// A limit on bytes a second.
    pub struct BandwidthRule: Match {
        /// The rule's name.
        pub name: Option<String>,
        /// The pace of response bodies.
        pub download: Option<Quantity>,
        /// The pace of request bodies.
        pub upload: Option<Quantity>,
        /// What tells callers apart.
        #[serde(default)]
        pub key: OneOrMore<KeyChoice>,
    }
}

table! {
    /// A limit on requests in flight.
    pub struct ConcurrencyRule: Match {
        /// The rule's name.
        pub name: Option<String>,
        /// Requests in flight.
        pub max: u32,
        /// Requests that may wait.
        pub queue: Option<u32>,
        /// The longest wait.
        pub wait: Option<Time>,
    }
}

table! {
    /// Adaptive protection from overload.
    pub struct ShedRule: Match {
        /// The rule's name.
        pub name: Option<String>,
        /// What tells tenants apart.
        #[serde(default)]
        pub tenant: OneOrMore<KeyChoice>,
        /// How much requests matter.
        #[serde(default)]
        pub priority: List<PriorityRule>,
    }
}

table! {
    /// Stops calls to what keeps failing.
    pub struct BreakerRule: Match {
        /// The rule's name.
        pub name: Option<String>,
        /// Opens at this share of failures.
        pub failure_ratio: Option<Share>,
        /// How long it stays open.
        pub open_for: Option<Time>,
        /// Calls let through when half-open.
        pub probes: Option<u32>,
        /// What answers in place of a refusal.
        pub fallback: Option<FixedResponse>,
    }
}

table! {
    /// The priority of the requests that match.
    pub struct PriorityRule: Match {
        /// How much they matter.
        pub level: Level,
    }
}

words! {
    /// How much a request matters.
    pub enum Level {
        /// Refused last.
        Critical = "critical",
        /// Served ahead of ordinary traffic.
        High = "high",
        /// The default.
        Normal = "normal",
        /// Refused first.
        Low = "low",
    }
}

words! {
    /// How a rate is enforced.
    pub enum Algorithm {
        /// A burst, then the rate.
        TokenBucket = "token-bucket",
        /// The count in each period.
        FixedWindow = "fixed-window",
        /// The count in any span of one period.
        SlidingWindow = "sliding-window",
        /// nginx's `limit_req`.
        LeakyBucket = "leaky-bucket",
        /// Guava's `SmoothBursty`.
        SmoothBursty = "smooth-bursty",
        /// Guava's `SmoothWarmingUp`.
        SmoothWarmUp = "smooth-warm-up",
    }
}

words! {
    /// How instances share a limit.
    pub enum Sharing {
        /// Redis decides each request.
        Exact = "exact",
        /// Each instance pays for a batch ahead.
        Leased = "leased",
    }
}
