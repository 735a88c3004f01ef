//! What a layer says about itself: statistics, events and log lines.

mod controls;
mod event;
mod label;
mod latencies;
mod mistake;
mod reporter;
mod stats;
mod stopwatch;

pub(crate) use controls::Controls;
pub use event::{BreakerState, Event, EventKind};
pub(crate) use label::Label;
pub use latencies::Latencies;
pub(crate) use mistake::Mistake;
pub use reporter::Reporter;
pub(crate) use reporter::{Listener, Switch, event_listener, refusal_listener};
pub use stats::{Gauges, RouteStatus, Stats};
pub(crate) use stopwatch::Sample;
pub use stopwatch::Stopwatch;
