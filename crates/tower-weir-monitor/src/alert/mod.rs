//! Alerts. Each tick lists the alerts that could fire. Each subscriber applies its own threshold to
//! those, and is sent what has started or ended since the last tick.

mod candidates;
mod delivery;
mod format;
mod subscriber;
#[cfg(test)]
mod tests;
mod webhook;

use std::fmt;
use std::time::SystemTime;

pub(crate) use candidates::{Candidates, HYSTERESIS};
pub use format::WebhookFormat;
pub(crate) use subscriber::Subscriber;
pub use webhook::Webhook;

/// A notice that a [`Condition`] has begun to hold for a rule, or has ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Alert {
    /// What is wrong.
    pub condition: Condition,
    /// The name of the rule, of the route that is failing, or of the file that was refused.
    pub rule: String,
    /// The kind of rule, such as `rate_limit`, or else `route`, or `policy` for a file.
    pub kind: &'static str,
    /// The route or gRPC method that is failing or shed, or whose breaker opened.
    pub route: Option<String>,
    /// What happened, in words.
    pub summary: String,
    /// When it began to fire.
    pub started_at: SystemTime,
    /// When it was resolved, if it has been.
    pub resolved_at: Option<SystemTime>,
}

impl Alert {
    /// Whether the condition has begun, rather than ended.
    pub fn is_firing(&self) -> bool {
        self.resolved_at.is_none()
    }

    fn status(&self) -> &'static str {
        if self.is_firing() { "firing" } else { "resolved" }
    }
}

impl fmt::Display for Alert {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}] {}: {}", self.status(), self.rule, self.summary)
    }
}

/// What an [`Alert`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Condition {
    /// A circuit breaker opened, and has not closed since.
    BreakerOpen,
    /// The load shedder found the service overloaded.
    Shedding,
    /// A rule refuses more than the set share of its requests.
    Refusing,
    /// Redis, or another store of shared limits, cannot be reached.
    StoreDown,
    /// A changed file was refused, and the last good one still serves.
    ReloadFailed,
    /// Most of a route's requests end in a 5xx, or its like in gRPC.
    RouteFailing,
}

impl Condition {
    /// A name for machines, such as `breaker_open`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::BreakerOpen => "breaker_open",
            Self::Shedding => "shedding",
            Self::Refusing => "refusing",
            Self::StoreDown => "store_down",
            Self::ReloadFailed => "reload_failed",
            Self::RouteFailing => "route_failing",
        }
    }
}
