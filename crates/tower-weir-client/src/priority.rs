//! A priority on the wire.

use http::{HeaderMap, HeaderName, HeaderValue};
use tower_weir_core::Priority;

/// The field in which a caller says how much its request matters.
pub const PRIORITY: HeaderName = HeaderName::from_static("x-request-priority");

fn name(priority: Priority) -> &'static str {
    match priority {
        Priority::Low => "low",
        Priority::Normal => "normal",
        Priority::High => "high",
        Priority::Critical => "critical",
    }
}

pub(crate) fn read(headers: &HeaderMap) -> Option<Priority> {
    let sent = headers.get(PRIORITY)?.to_str().ok()?.trim();
    Priority::ALL.into_iter().find(|&priority| sent.eq_ignore_ascii_case(name(priority)))
}

pub(crate) fn write(headers: &mut HeaderMap, priority: Priority) {
    // A map that is full goes without.
    let _ = headers.try_insert(PRIORITY, HeaderValue::from_static(name(priority)));
}
