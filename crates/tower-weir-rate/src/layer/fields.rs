//! The response fields that tell a client what it has left.

use http::header::Entry;
use http::{HeaderMap, HeaderName, HeaderValue};
use tower_weir_core::whole_seconds;

use crate::limit::LONGEST_SPAN;
use crate::{Limit, Limits, Standing};

const RATELIMIT: HeaderName = HeaderName::from_static("ratelimit");
const POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");
const LEGACY_LIMIT: HeaderName = HeaderName::from_static("x-ratelimit-limit");
const LEGACY_REMAINING: HeaderName = HeaderName::from_static("x-ratelimit-remaining");
const LEGACY_RESET: HeaderName = HeaderName::from_static("x-ratelimit-reset");

/// A structured field's integer has at most 15 digits.
const GREATEST_INTEGER: u64 = 999_999_999_999_999;

/// A `HeaderMap` panics on insertion at 24,576 names.
const CROWDED: usize = 24_000;

/// Which response fields tell a client what it has left.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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

pub(super) struct FieldWriter {
    layer: Box<str>,
    fields: Fields,
    in_bytes: bool,
    policy: HeaderValue,
    limits: Vec<Described>,
}

struct Described {
    quoted_name: String,
    count: u64,
}

impl FieldWriter {
    pub(super) fn new(layer: &str, fields: Fields, in_bytes: bool, limits: &Limits) -> Self {
        let unit = if in_bytes { ";qu=\"content-bytes\"" } else { "" };
        let describe = |limit: &Limit| {
            let rate = limit.rate();
            let quoted_name = match limits.len() {
                1 => format!("\"{layer}\""),
                _ => format!("\"{layer} {rate}\""),
            };
            // The window must be whole seconds, so the quota is scaled to one that is.
            let period = rate.period().min(LONGEST_SPAN);
            let window = whole_seconds(period).max(1);
            let quota = u128::from(rate.count()) * u128::from(window) * 1_000_000_000;
            let quota = (quota / period.as_nanos().max(1)).min(GREATEST_INTEGER.into());
            let policy = format!("{quoted_name};q={quota}{unit};w={window}");
            (policy, Described { quoted_name, count: rate.count() })
        };
        let (policies, limits): (Vec<_>, _) = limits.iter().map(describe).unzip();
        let policy = printable(policies.join(", ").as_bytes());
        Self { layer: layer.into(), fields, in_bytes, policy, limits }
    }

    pub(super) fn for_limits(&self, limits: &Limits) -> Self {
        Self::new(&self.layer, self.fields, self.in_bytes, limits)
    }

    pub(super) fn write(&self, standing: impl FnOnce() -> Standing, headers: &mut HeaderMap) {
        if self.fields == Fields::None || headers.keys_len() > CROWDED {
            return;
        }
        let standing = standing();
        let Some(limit) = self.limits.get(standing.limit) else { return };
        let remaining = standing.remaining.min(GREATEST_INTEGER);
        let reset = whole_seconds(standing.more_in);
        if self.fields != Fields::Legacy {
            // Both are lists, so what an inner limit has said stays.
            headers.append(POLICY, self.policy.clone());
            headers.append(RATELIMIT, limit.state(remaining, reset));
        }
        if self.fields != Fields::Standard && tightens_legacy(headers, remaining) {
            headers.insert(LEGACY_LIMIT, limit.count.into());
            headers.insert(LEGACY_RESET, reset.into());
        }
    }
}

impl Described {
    fn state(&self, remaining: u64, reset: u64) -> HeaderValue {
        let (mut first, mut second) = (itoa::Buffer::new(), itoa::Buffer::new());
        let pieces =
            [&self.quoted_name, ";r=", first.format(remaining), ";t=", second.format(reset)];
        pieces.concat().try_into().expect(PRINTABLE)
    }
}

/// Sets the legacy count, which cannot be a list, unless an inner limit has given a lower one.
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

const PRINTABLE: &str = "layer names are checked to be printable";

fn printable(text: &[u8]) -> HeaderValue {
    HeaderValue::from_bytes(text).expect(PRINTABLE)
}
