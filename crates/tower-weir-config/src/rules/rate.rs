//! `[[rate_limit]]`.

use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use serde::de::value::MapAccessDeserializer;
use serde::{Deserialize, Deserializer, de};

use crate::value::plain_word;
use crate::{
    HeaderName, HeaderTest, Headers, KeyChoice, List, Located, Match, Network, OneOrMore, Quantity,
    Secret, StatusPattern, Time,
};

/// Declares, with `$declare!`, a table that has the keys of a limit.
macro_rules! with_limit {
    ($declare:ident [$($head:tt)*] { $($fields:tt)* }) => {
        $declare! {
            $($head)* {
                /// Such as `100/s`, `20/10s` or `1000/month`, or `unlimited`. Several are charged all
                /// or none.
                pub rate: OneOrMore<Quantity>,
                /// How the rate is enforced. Default: the rule's, or `token-bucket`.
                pub algorithm: Option<Algorithm>,
                /// How many a token bucket admits at once, or may wait in a leaky bucket. Default:
                /// the rate's count.
                pub burst: Option<u64>,
                /// How many of a leaky bucket's burst go without waiting.
                pub delay: Option<u64>,
                /// Lets all of a leaky bucket's burst go without waiting.
                #[serde(default)]
                pub nodelay: bool,
                /// How finely a sliding window remembers.
                pub slices: Option<u32>,
                /// The time zone at whose midnight a fixed window or a month starts, such as `+05:30`.
                pub utc_offset: Option<UtcOffset>,
                /// How much unused time `smooth-bursty` saves. Default: `1s`.
                pub max_burst: Option<Time>,
                /// How long `smooth-warm-up` takes to reach its rate. Default: `5s`.
                pub warm_up: Option<Time>,
                /// How many times slower than its rate a cold `smooth-warm-up` is.
                pub cold_factor: Option<f64>,
                $($fields)*
            }
        }
    };
}

/// Copies a table's keys of a limit into a [`LimitTable`].
macro_rules! limit_of {
    ($table:expr) => {
        limit_of!($table; rate algorithm burst delay nodelay slices utc_offset max_burst warm_up cold_factor)
    };
    ($table:expr; $($key:ident)*) => {
        LimitTable { $($key: $table.$key.clone(),)* }
    };
}

with_limit! {
    table [
        /// A rate and its algorithm.
        #[derive(Default)]
        pub struct LimitTable
    ] {}
}

with_limit! {
    rule [
        refusing
        /// A limit on requests in a span of time.
        pub struct RateRule<HeadersOrSwitch>
    ] {
        /// More limits with settings of their own, charged all or none with `rate`.
        #[serde(default)]
        pub also: Vec<Located<LimitTable>>,
        /// Gives each key its own allowance. A list is one key of several parts.
        #[serde(default)]
        pub key: OneOrMore<KeyChoice>,
        /// The most keys kept in memory.
        pub max_keys: Option<usize>,
        /// Delays a request for up to this long instead of refusing it.
        pub wait: Option<Time>,
        /// How many requests may wait.
        pub queue: Option<usize>,
        /// The units that a request takes: a number, or entries of which the first that matches
        /// wins. Default: 1.
        #[serde(default)]
        pub cost: List<Cost>,
        /// Counts only requests with these responses, such as `[401, 403]`.
        #[serde(default)]
        pub count_if: OneOrMore<StatusPattern>,
        /// The response field that gives a request's true cost: `header:NAME` or `trailer:NAME`.
        pub settle: Option<CostField>,
        /// Makes the unit a byte of response body.
        #[serde(default)]
        pub count_bytes: bool,
        /// Other limits for some callers. The first plan that fits wins.
        #[serde(default)]
        pub plan: Vec<Located<PlanTable>>,
        /// A file of values of the key, each with its plan or its own rate. It is reloaded by itself.
        pub callers: Option<crate::FilePath>,
        /// Shuts out a key that keeps being refused, or keeps failing `count_if`.
        pub ban: Option<BanTable>,
        /// Admitted responses say what is left too. `headers = true` means the same.
        #[serde(default)]
        pub send_headers: bool,
        /// Which response fields say what is left. Default: `standard`.
        pub fields: Option<FieldStyle>,
        /// Shares the limit with other instances through `[redis]`.
        pub shared: Option<Sharing>,
        /// What this shared limit does while Redis is away, in place of what `[redis]` says.
        pub on_outage: Option<crate::OnOutage>,
    }
}

with_limit! {
    table [
        /// Limits for the callers that meet all of `keys`, `client_ip` and `headers` that are given,
        /// and for those that the rule's `callers` file gives this plan.
        pub struct PlanTable
    ] {
        /// More limits with settings of their own, charged all or none with `rate`.
        #[serde(default)]
        pub also: Vec<Located<LimitTable>>,
        /// A reload keeps the plan's counts by this name.
        pub name: String,
        /// Values of the rule's key.
        pub keys: Option<List<Secret>>,
        /// Clients' addresses or networks.
        pub client_ip: Option<List<Network>>,
        /// Headers that the request must have. Clients can send any, unless a proxy sets them.
        #[serde(default)]
        pub headers: Headers<HeaderTest>,
    }
}

table! {
    /// When a key is banned, and for how long.
    pub struct BanTable {
        /// The refusals, and responses that `count_if` counts, that earn a ban.
        pub after: u64,
        /// The time within which they must come.
        pub within: Time,
        /// How long the ban lasts.
        #[serde(rename = "for")]
        pub duration: Time,
    }
}

impl RateRule {
    /// The rule's own limit.
    pub fn limit(&self) -> LimitTable {
        limit_of!(self)
    }
}

impl PlanTable {
    /// The plan's own limit.
    pub fn limit(&self) -> LimitTable {
        limit_of!(self)
    }

    /// The requests that have its headers.
    pub fn matching(&self) -> Match {
        Match::of_table(&[], &[], &[], &[], &self.headers)
    }
}

table! {
    /// The cost of the requests that match.
    pub struct CostRule: Match {
        /// The units that each takes.
        pub cost: u64,
    }
}

/// Declares a value that is either a table or one plain `$plain`.
macro_rules! table_or {
    (
        $(#[$about:meta])*
        pub enum $name:ident {
            $(#[$about_table:meta])* $Table:ident($table:ty),
            $(#[$about_plain:meta])* $Plain:ident($plain:ty),
        }
        $visit:ident($sent:ty), $expected:literal
    ) => {
        $(#[$about])*
        #[derive(Clone, Debug, PartialEq)]
        #[cfg_attr(test, derive(schemars::JsonSchema), schemars(untagged))]
        pub enum $name {
            $(#[$about_table])* $Table($table),
            $(#[$about_plain])* $Plain($plain),
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                struct Visitor;
                impl<'de> de::Visitor<'de> for Visitor {
                    type Value = $name;

                    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                        f.write_str($expected)
                    }

                    fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<$name, A::Error> {
                        Deserialize::deserialize(MapAccessDeserializer::new(table)).map($name::$Table)
                    }

                    fn $visit<E: de::Error>(self, value: $sent) -> Result<$name, E> {
                        let value = de::IntoDeserializer::into_deserializer(value);
                        Deserialize::deserialize(value).map($name::$Plain)
                    }
                }
                input.deserialize_any(Visitor)
            }
        }
    };
}

table_or! {
    /// What requests cost.
    pub enum Cost {
        /// The cost of some.
        Matching(CostRule),
        /// The cost of all.
        All(u64),
    }
    visit_i64(i64), "a whole number or a table"
}

impl Cost {
    /// The requests that it is for.
    pub fn matching(&self) -> Match {
        match self {
            Self::Matching(rule) => rule.matching(),
            Self::All(_) => Match::any(),
        }
    }

    /// What each of them costs.
    pub fn units(&self) -> u64 {
        match self {
            Self::Matching(CostRule { cost, .. }) | Self::All(cost) => *cost,
        }
    }
}

table_or! {
    /// A rate limit's `headers`, which is both a way to match and a method of the builder.
    pub enum HeadersOrSwitch {
        /// Matches requests with all of these headers.
        Tests(Headers<HeaderTest>),
        /// Whether admitted responses say what is left.
        Send(bool),
    }
    visit_bool(bool), "a table of headers to match, or `true`"
}

impl Default for HeadersOrSwitch {
    fn default() -> Self {
        Self::Send(false)
    }
}

impl Deref for HeadersOrSwitch {
    type Target = [(http::HeaderName, HeaderTest)];

    fn deref(&self) -> &Self::Target {
        if let Self::Tests(tests) = self { tests } else { &[] }
    }
}

/// The response field that holds a request's true cost.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CostField {
    /// `header:NAME`.
    Header(HeaderName),
    /// `trailer:NAME`.
    Trailer(HeaderName),
}

from_text!(CostField, "a response field such as \"header:x-cost\" or \"trailer:x-cost\"");

impl FromStr for CostField {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once(':') {
            Some((kind, name)) if plain_word(kind) == "header" => name.parse().map(Self::Header),
            Some((kind, name)) if plain_word(kind) == "trailer" => name.parse().map(Self::Trailer),
            _ => Err(format!(
                "{text:?} is not a response field such as \"header:x-cost\" or \"trailer:x-cost\""
            )),
        }
    }
}

/// Minutes east of UTC, written as `"+05:30"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UtcOffset(pub i32);

from_text!(UtcOffset, "an offset such as \"+05:30\"");

impl FromStr for UtcOffset {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let offset = || {
            let (hours, minutes) = text.trim().split_once(':')?;
            let (sign, hours) = hours.strip_prefix('-').map_or((1, hours), |hours| (-1, hours));
            let (hours, minutes) = (hours.parse::<u8>().ok()?, minutes.parse::<u8>().ok()?);
            (hours < 24 && minutes < 60)
                .then(|| sign * (i32::from(hours) * 60 + i32::from(minutes)))
        };
        offset().map(Self).ok_or_else(|| format!("{text:?} is not an offset such as \"+05:30\""))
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
    /// Which response fields tell a client what it has left.
    pub struct FieldStyle(tower_weir_rate::Fields) {
        Standard = "standard",
        Legacy = "legacy",
        Both = "both",
        None = "none",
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
