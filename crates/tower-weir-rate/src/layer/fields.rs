//! The response fields that tell a client what it has left.

use std::borrow::Cow;
use std::sync::OnceLock;

use http::header::Entry;
use http::{HeaderMap, HeaderName, HeaderValue};
use tower_weir_core::{Clock, whole_seconds};

use crate::algorithm::seconds_in_month;
use crate::limit::MAX_SPAN;
use crate::{Algorithm, Limit, Limits, Standing};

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

/// The first `RateLimit-Policy` that a plan wrote, and the limits that it was for. Nearly always the
/// plan's later responses have the same.
#[derive(Default)]
pub(super) struct PolicyCache(OnceLock<Box<(Limits, HeaderValue)>>);

/// Writes the fields of one plan.
pub(super) struct FieldWriter<'a> {
    pub(super) layer: &'a str,
    pub(super) clock: &'a Clock,
    pub(super) fields: Fields,
    pub(super) in_bytes: bool,
    pub(super) cache: &'a PolicyCache,
}

impl FieldWriter<'_> {
    pub(super) fn write(&self, limits: &Limits, standing: Standing, headers: &mut HeaderMap) {
        let Some(tightest) = limits.get(standing.limit) else { return };
        if headers.keys_len() > MAX_FIELDS {
            return;
        }
        let remaining = standing.remaining.min(MAX_INTEGER);
        let reset = whole_seconds(standing.more_in);
        if let Fields::Standard | Fields::Both = self.fields {
            let name = self.name(limits, tightest);
            let [mut r, mut t] = [itoa::Buffer::new(); 2];
            let state =
                ["\"", &name, "\";r=", r.format(remaining), ";t=", t.format(reset)].concat();
            // Both are lists, so what an inner layer has written stays.
            headers.append(POLICY, self.policies(limits));
            headers.append(RATELIMIT, header_value(state));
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
        limits
            .iter()
            .enumerate()
            .filter(refused)
            .map(|(_, limit)| self.name(limits, limit).into())
            .collect()
    }

    /// The value of `RateLimit-Policy`.
    fn policies(&self, limits: &Limits) -> HeaderValue {
        let format = || match &**limits {
            [limit] => header_value(self.policy(limits, limit)),
            _ => {
                let each: Vec<_> = limits.iter().map(|limit| self.policy(limits, limit)).collect();
                header_value(each.join(", "))
            }
        };
        // A month's window changes from one month to the next.
        if limits.iter().any(|limit| matches!(limit.algorithm(), Algorithm::CalendarMonth { .. })) {
            return format();
        }
        let (cached_for, value) =
            &**self.cache.0.get_or_init(|| Box::new((limits.clone(), format())));
        if cached_for == limits { value.clone() } else { format() }
    }

    fn policy(&self, limits: &[Limit], limit: &Limit) -> String {
        let name = self.name(limits, limit);
        let (quota, window) = self.quota_and_window(limit);
        let unit = if self.in_bytes { ";qu=\"content-bytes\"" } else { "" };
        let [mut q, mut w] = [itoa::Buffer::new(); 2];
        ["\"", &name, "\";q=", q.format(quota.min(MAX_INTEGER)), unit, ";w=", w.format(window)]
            .concat()
    }

    /// A lone limit has the layer's name. Each of several adds its rate, as in `api 2/min`.
    fn name(&self, limits: &[Limit], limit: &Limit) -> Cow<'_, str> {
        match limits.len() {
            1 => self.layer.into(),
            _ => format!("{} {limit}", self.layer).into(),
        }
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

fn header_value(text: String) -> HeaderValue {
    text.try_into().expect("layer names are checked to be printable")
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
