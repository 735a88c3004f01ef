//! `[[circuit_breaker]]`.

use crate::{KeyChoice, List, OneOrMore, Share, StatusPattern, Time};

rule! {
    refusing
    /// Stops calls to what keeps failing. It needs no settings.
    pub struct BreakerRule {
        /// Opens on this many failures in a row. Set alone, it is the only way to open.
        pub consecutive_failures: Option<u32>,
        /// Opens when this share of the window's calls fail.
        pub failure_ratio: Option<Share>,
        /// A call is slow when its response head takes longer than this. Without it, an answer is
        /// never too late.
        pub slow_call: Option<Time>,
        /// Opens when this share of the window's calls are slow. Without it, they are failures.
        pub slow_call_ratio: Option<Share>,
        /// The calls that the window must hold for a ratio to count.
        pub min_calls: Option<u32>,
        /// Takes ratios over this much time.
        pub window: Option<Time>,
        /// Takes ratios over this many of the latest calls, in place of `window`.
        pub window_calls: Option<u32>,
        /// How long it stays open before it probes.
        pub open_for: Option<Time>,
        /// Doubles the open time whenever the probes fail, up to this.
        pub max_open_for: Option<Time>,
        /// How many calls decide whether it closes again.
        pub probes: Option<u32>,
        /// The share of the probes that must succeed.
        pub probe_success_ratio: Option<Share>,
        /// Responses to judge otherwise than by default.
        pub classify: Option<Classify>,
        /// Who a call is from: `client-ip` by default. One caller's failures open a breaker for that
        /// caller alone, and with `none` all calls are one caller's.
        #[serde(default)]
        pub caller: OneOrMore<KeyChoice>,
        /// Keeps a breaker for each key, in place of each route.
        #[serde(default)]
        pub key: OneOrMore<KeyChoice>,
        /// Keeps one breaker for all the rule's requests, in place of each route.
        #[serde(default)]
        pub one_for_all: bool,
        /// The most breakers kept in memory.
        pub max_keys: Option<usize>,
        /// Holds every breaker of the rule in this state.
        pub force: Option<Forced>,
    }
}

table! {
    /// Responses by their outcome. A single status outranks a class such as `4xx`.
    pub struct Classify {
        /// Responses that count against the service.
        #[serde(default)]
        pub failure: List<StatusPattern>,
        /// Responses that count for it.
        #[serde(default)]
        pub success: List<StatusPattern>,
        /// Responses that do not count.
        #[serde(default)]
        pub neither: List<StatusPattern>,
    }
}

words! {
    /// A state that an operator holds a breaker in.
    pub struct Forced(tower_weir_core::BreakerState) {
        Open = "open",
        Closed = "closed",
    }
}
