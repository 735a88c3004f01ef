//! Metrics, alerts and an admin page for the layers of [tower-weir](https://docs.rs/tower-weir).
//! Apps use it through the `monitor` feature of `tower-weir`.
//!
//! Layers only count. Once a second a [`Monitor`]'s own thread reads the counts, adds them to each
//! rule's history, feeds the `metrics` facade, and works out which alerts fire.

mod alert;
mod event_log;
mod history;
mod metrics;
mod monitor;
mod operate;
mod page;
mod registry;
mod reload;
mod rule;
mod traffic;

use std::sync::LazyLock;

pub use alert::{Alert, Condition, Webhook, WebhookFormat};
pub use monitor::{Monitor, RuleSource};
#[doc(hidden)]
pub use reload::Changes;
#[doc(hidden)]
pub use traffic::{Meter, Timer};
pub use traffic::{MeteredBody, Traffic, TrafficFuture, TrafficLayer};

/// Tells this process's alerts and page from those of other instances of the service.
static HOST: LazyLock<String> =
    LazyLock::new(|| gethostname::gethostname().to_string_lossy().into_owned());

/// The text of `value`, cut to a length that chat services and the page take.
fn truncated(value: impl std::fmt::Display) -> String {
    const MAX_CHARS: usize = 1_000;
    let mut text = value.to_string();
    if let Some((end, _)) = text.char_indices().nth(MAX_CHARS) {
        text.replace_range(end.., "…");
    }
    text
}
