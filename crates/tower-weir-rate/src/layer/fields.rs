//! The response fields that tell a client what it has left.

use http::header::Entry;
use http::{HeaderMap, HeaderName, HeaderValue};
use smallvec::SmallVec;
use tower_weir_core::{Clock, whole_seconds};

use crate::algorithm::seconds_in_month;
use crate::limit::MAX_SPAN;
use crate::{Algorithm, Limit, Standing};

const RATELIMIT: HeaderName = HeaderName::from_static("ratelimit");
const POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");
const LEGACY_LIMIT: HeaderName = HeaderName::from_static("x-ratelimit-limit");
const LEGACY_REMAINING: HeaderName = HeaderName::from_static("x-ratelimit-remaining");
const LEGACY_RESET: HeaderName = HeaderName::from_static("x-ratelimit-reset");

/// A structured field's integer has at most 15 digits.
const MAX_INTEGER: u64 = 999_999_999_999_999;

/// A response with more names gets no fields, since a `HeaderMap` panics on insertion at 24,576.
const MAX_FIELDS: usize = 24_000;

/// Which response fields tell a client what it has left.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fields {
    /// `RateLimit` and `RateLimit-Policy`, as in draft-ietf-httpapi-ratelimit-headers-10.
    #[default]
    Standard,
    /// `X-RateLimit-Limit`, `X-RateLimit-Remaining`, and `X-RateLimit-Reset` in seconds from now.
    Legacy,
    /// Both kinds.
    Both,
    /// Neither, to keep the limits private. Refusals still have `Retry-After`.
    None,
}

/// A field's value while it is written. It is seldom long enough to need the heap.
type Text = SmallVec<[u8; 128]>;

/// Writes the fields of one layer. Nothing is cached, since each key may have its own limits.
pub(super) struct FieldWriter<'a> {
    pub(super) layer: &'a str,
    pub(super) clock: &'a Clock,
    pub(super) fields: Fields,
    pub(super) in_bytes: bool,
}

impl FieldWriter<'_> {
    pub(super) fn write(&self, limits: &[Limit], standing: Standing, headers: &mut HeaderMap) {
        let Some(tightest) = limits.get(standing.limit) else { return };
        if headers.keys_len() > MAX_FIELDS {
            return;
        }
        let remaining = standing.remaining.min(MAX_INTEGER);
        let reset = whole_seconds(standing.more_in);
        if let Fields::Standard | Fields::Both = self.fields {
            let mut state = Text::new();
            self.push_name(&mut state, limits, tightest);
            push_parameter(&mut state, b";r=", remaining);
            push_parameter(&mut state, b";t=", reset);
            // Both are lists, so what an inner layer has written stays.
            headers.append(POLICY, self.policies(limits));
            headers.append(RATELIMIT, header_value(&state));
        }
        if matches!(self.fields, Fields::Legacy | Fields::Both)
            && tightens_legacy(headers, remaining)
        {
            headers.insert(LEGACY_LIMIT, tightest.rate().count().into());
            headers.insert(LEGACY_RESET, reset.into());
        }
    }

    /// The names of the limits that refused, as `RateLimit-Policy` has them. A lone limit has the
    /// layer's name, which a refusal gives by default, so it is left out.
    pub(super) fn violated_policies(&self, limits: &[Limit], standing: Standing) -> Vec<String> {
        if limits.len() < 2 {
            return Vec::new();
        }
        let refused = |&(n, _): &(usize, _)| n == standing.limit || standing.is_exhausted(n);
        limits.iter().enumerate().filter(refused).map(|(_, limit)| self.long_name(limit)).collect()
    }

    /// The value of `RateLimit-Policy`.
    fn policies(&self, limits: &[Limit]) -> HeaderValue {
        let mut text = Text::new();
        for limit in limits {
            if !text.is_empty() {
                text.extend_from_slice(b", ");
            }
            let (quota, window) = self.quota_and_window(limit);
            self.push_name(&mut text, limits, limit);
            push_parameter(&mut text, b";q=", quota.min(MAX_INTEGER));
            if self.in_bytes {
                text.extend_from_slice(b";qu=\"content-bytes\"");
            }
            push_parameter(&mut text, b";w=", window);
        }
        header_value(&text)
    }

    fn push_name(&self, text: &mut Text, limits: &[Limit], limit: &Limit) {
        text.push(b'"');
        match limits.len() {
            1 => text.extend_from_slice(self.layer.as_bytes()),
            _ => text.extend_from_slice(self.long_name(limit).as_bytes()),
        }
        text.push(b'"');
    }

    /// The name of one limit among several, such as `api 2/min`.
    fn long_name(&self, limit: &Limit) -> String {
        format!("{} {limit}", self.layer)
    }

    /// The window must be whole seconds, so the quota of any other period is scaled to one that is.
    fn quota_and_window(&self, limit: &Limit) -> (u64, u64) {
        let count = limit.rate().count();
        if let Algorithm::CalendarMonth { utc_offset_minutes } = limit.algorithm() {
            let unix_now = self.clock.unix_start().saturating_add(self.clock.now());
            return (count, seconds_in_month(unix_now, utc_offset_minutes));
        }
        let period = limit.rate().period().min(MAX_SPAN);
        let window = whole_seconds(period).max(1);
        if period.subsec_nanos() == 0 {
            return (count, window);
        }
        let quota = u128::from(count) * u128::from(window) * 1_000_000_000 / period.as_nanos();
        (quota.try_into().unwrap_or(u64::MAX), window)
    }
}

fn push_parameter(text: &mut Text, name: &[u8], value: u64) {
    text.extend_from_slice(name);
    text.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

fn header_value(text: &[u8]) -> HeaderValue {
    HeaderValue::from_bytes(text).expect("layer names are checked to be printable")
}

/// Sets `X-RateLimit-Remaining`, which cannot be a list, unless an inner layer has written a lower
/// number. Returns whether it did.
fn tightens_legacy(headers: &mut HeaderMap, remaining: u64) -> bool {
    let is_lower = |given: &HeaderValue| {
        given.to_str().ok().and_then(|given| given.parse().ok()).is_some_and(|n: u64| n < remaining)
    };
    match headers.entry(LEGACY_REMAINING) {
        Entry::Occupied(given) if is_lower(given.get()) => return false,
        Entry::Occupied(mut given) => drop(given.insert(remaining.into())),
        Entry::Vacant(place) => drop(place.insert(remaining.into())),
    }
    true
}
