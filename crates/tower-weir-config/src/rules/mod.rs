//! The tables that become layers. Their keys are the methods of the layers' builders.

use crate::{Exemption, FixedResponse, KeyChoice, Match, OneOrMore, Quantity, Secret, Share, Time};

/// Declares a rule's table, with the keys that every builder has. `refusing` adds those of layers
/// that refuse.
macro_rules! rule {
    (refusing $(#[$about:meta])* pub struct $name:ident $(<$headers:ty>)? { $($fields:tt)* }) => {
        rule! {
            $(#[$about])*
            pub struct $name $(<$headers>)? {
                $($fields)*
                /// What answers in place of a refusal.
                pub fallback: Option<$crate::FixedResponse>,
                /// How much requests matter. The first entry that matches wins.
                #[serde(default)]
                pub priority: $crate::List<$crate::PriorityRule>,
                /// Refuses this share of requests at random, lowest priorities first.
                #[serde(default)]
                pub refuse_share: $crate::Share,
            }
        }

        impl $name {
            /// The keys of every rule that refuses.
            pub fn refusals(&self) -> $crate::RefusalKeys<'_> {
                let Self { fallback, priority, refuse_share, .. } = self;
                $crate::RefusalKeys { fallback: fallback.as_ref(), priority, share: *refuse_share }
            }
        }
    };
    ($(#[$about:meta])* pub struct $name:ident $(<$headers:ty>)? { $($fields:tt)* }) => {
        table! {
            $(#[$about])*
            pub struct $name: Match $(<$headers>)? {
                /// Names the rule in metrics, logs and refusals. A reload keeps its counts by name.
                pub name: Option<String>,
                $($fields)*
                /// Counts and reports as usual, but refuses and delays nothing.
                #[serde(default)]
                pub shadow: bool,
                /// With `false`, every request passes uncounted.
                pub enabled: Option<bool>,
                /// Requests that pass this rule uncounted.
                #[serde(default)]
                pub skip: $crate::List<$crate::Exemption>,
                /// Values of the key that pass uncounted; addresses or networks if the key is
                /// `client-ip` or there is none.
                #[serde(default)]
                pub allow: $crate::List<$crate::Secret>,
                /// Says that the key is no secret, so operators may see its values.
                #[serde(default)]
                pub reveal: bool,
            }
        }

        impl $crate::RuleTable for $name {
            fn common(&self) -> $crate::CommonKeys<'_> {
                let Self { name, shadow, enabled, skip, allow, reveal, .. } = self;
                $crate::CommonKeys {
                    name: name.as_deref(),
                    matching: self.matching(),
                    shadow: *shadow,
                    enabled: enabled.unwrap_or(true),
                    skip,
                    allow,
                    reveal: *reveal,
                }
            }
        }
    };
}

mod breaker;
mod rate;

pub use self::breaker::*;
pub use self::rate::*;

/// A table that becomes a layer.
pub trait RuleTable: PartialEq {
    /// The keys that every rule has.
    fn common(&self) -> CommonKeys<'_>;
}

/// The keys that every rule has.
#[derive(Debug)]
#[expect(missing_docs, reason = "the tables describe each key")]
pub struct CommonKeys<'a> {
    pub name: Option<&'a str>,
    pub matching: Match,
    pub shadow: bool,
    pub enabled: bool,
    pub skip: &'a [Exemption],
    pub allow: &'a [Secret],
    pub reveal: bool,
}

/// The keys of every rule that refuses.
#[derive(Debug)]
#[expect(missing_docs, reason = "the tables describe each key")]
pub struct RefusalKeys<'a> {
    pub fallback: Option<&'a FixedResponse>,
    pub priority: &'a [PriorityRule],
    pub share: Share,
}

rule! {
    /// A limit on the speed of bodies.
    pub struct BandwidthRule {
        /// The speed of response bodies: `2Mbit/s`, `256KiB/s`, `1MB/s`.
        pub download: Option<Quantity>,
        /// The speed of request bodies.
        pub upload: Option<Quantity>,
        /// Gives each key the whole speed. A list is one key of several parts.
        #[serde(default)]
        pub key: OneOrMore<KeyChoice>,
        /// The most keys kept in memory.
        pub max_keys: Option<usize>,
    }
}

rule! {
    refusing
    /// A limit on requests in flight.
    pub struct ConcurrencyRule {
        /// The most requests in flight. 0 admits nothing.
        pub max: usize,
        /// How many may wait for a slot.
        pub queue: Option<usize>,
        /// The longest wait for a slot.
        pub wait: Option<Time>,
        /// Gives each key its own slots and queue. A list is one key of several parts.
        #[serde(default)]
        pub key: OneOrMore<KeyChoice>,
        /// The most keys kept in memory.
        pub max_keys: Option<usize>,
        /// Who shares the slots and takes turns in the queue: `client-ip` by default, if there is no
        /// `key`. With `none`, one caller can take every slot.
        #[serde(default)]
        pub tenant: OneOrMore<KeyChoice>,
        /// Counts the slots in Redis, with every instance that has a shared rule of this name.
        #[serde(default)]
        pub shared: bool,
        /// What this shared limit does while Redis is away, in place of what `[redis]` says.
        pub on_outage: Option<crate::OnOutage>,
    }
}

rule! {
    refusing
    /// Adaptive protection from overload. It needs no settings.
    pub struct ShedRule {
        /// Keeps a limit for each value of this key, in place of one for each route.
        #[serde(default)]
        pub key: OneOrMore<KeyChoice>,
        /// Counts a request until its response body ends, for work that goes on while it streams.
        pub count_body: Option<bool>,
        /// The requests that always pass, in place of the usual paths of health checks.
        pub health_checks: Option<crate::List<Exemption>>,
        /// Who the caller is: tenants take turns. The default is the client's address.
        #[serde(default)]
        pub tenant: OneOrMore<KeyChoice>,
        /// Always lets each route have this many requests in flight.
        pub min_limit: Option<usize>,
        /// Never lets more than this many requests be in flight.
        pub max_limit: Option<usize>,
        /// How many requests may wait.
        pub queue: Option<usize>,
        /// The longest wait, overload or not.
        pub wait: Option<Time>,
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
    pub struct Level(tower_weir_core::Priority) {
        Critical = "critical",
        High = "high",
        Normal = "normal",
        Low = "low",
    }
}
