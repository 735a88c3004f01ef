//! The fields in which APIs say how much of a quota is left.

use std::time::Duration;

use http::HeaderMap;

use super::text;
use super::time::{decimal, reset, seconds};

/// The most quotas that are read from one response.
const MAX_QUOTAS: usize = 8;

/// What one response says of one quota.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quota<'a> {
    /// What tells it from the server's other quotas.
    pub name: &'a str,
    /// The units that are left.
    pub remaining: f64,
    /// The units that it holds when full, if the server says.
    pub limit: Option<f64>,
    /// The time until there are more units, or if it refills, until it is full.
    pub reset: Duration,
    /// Whether units come back continuously, as in a token bucket, and not all at the reset.
    pub refills: bool,
    /// Whether a unit is a request. If not, a request costs some unknown number of units.
    pub counts_requests: bool,
}

/// The names of one quota's limit, remaining and reset fields, and whether it counts requests.
type QuotaFields = ([&'static str; 3], bool);

macro_rules! openai {
    ($unit:literal) => {
        [
            concat!("x-ratelimit-limit-", $unit),
            concat!("x-ratelimit-remaining-", $unit),
            concat!("x-ratelimit-reset-", $unit),
        ]
    };
}

macro_rules! prefixed {
    ($prefix:literal) => {
        [concat!($prefix, "-limit"), concat!($prefix, "-remaining"), concat!($prefix, "-reset")]
    };
}

/// GitHub's, Discord's and Envoy's; X's; and those of the IETF's early drafts.
const WINDOWS: [QuotaFields; 3] = [
    (prefixed!("x-ratelimit"), true),
    (prefixed!("x-rate-limit"), true),
    (prefixed!("ratelimit"), true),
];

/// OpenAI's and Anthropic's.
const TOKEN_BUCKETS: [QuotaFields; 6] = [
    (openai!("requests"), true),
    (openai!("tokens"), false),
    (prefixed!("anthropic-ratelimit-requests"), true),
    (prefixed!("anthropic-ratelimit-tokens"), false),
    (prefixed!("anthropic-ratelimit-input-tokens"), false),
    (prefixed!("anthropic-ratelimit-output-tokens"), false),
];

/// Every quota that a response describes.
pub fn quotas(headers: &HeaderMap) -> Vec<Quota<'_>> {
    // Most responses have none, and one pass over their names is quicker than ten lookups.
    let is_quota_field = |name: &str| {
        ["ratelimit", "x-rate", "anthropic-rate"].iter().any(|prefix| name.starts_with(prefix))
    };
    if !headers.keys().any(|name| is_quota_field(name.as_str())) {
        return Vec::new();
    }
    let standard = list(headers, "ratelimit").filter_map(|item| standard(item, headers));
    let windows = WINDOWS.iter().filter_map(|names| separate_fields(names, false, headers));
    let buckets = TOKEN_BUCKETS.iter().filter_map(|names| separate_fields(names, true, headers));
    standard.chain(windows).chain(buckets).take(MAX_QUOTAS).collect()
}

fn separate_fields<'a>(
    names: &QuotaFields,
    refills: bool,
    headers: &'a HeaderMap,
) -> Option<Quota<'a>> {
    let &([limit_field, remaining_field, reset_field], counts_requests) = names;
    let remaining = decimal(text(headers, remaining_field)?)?;
    // Discord's delay does not depend on anyone's clock, as its `reset` does.
    let delay = text(headers, "x-ratelimit-reset-after").and_then(seconds);
    let reset = delay.or_else(|| reset(text(headers, reset_field)?, headers))?;
    // Envoy's limit is a list, whose first item is the one in force.
    let limit = text(headers, limit_field).and_then(|list| decimal(list.split([',', ';']).next()?));
    let resource = text(headers, "x-ratelimit-resource").filter(|_| !refills);
    let name = resource.unwrap_or(remaining_field);
    Some(Quota { name, remaining, limit, reset, refills, counts_requests })
}

/// An item of draft-ietf-httpapi-ratelimit-headers-10's `RateLimit`, such as `"api";r=50;t=30`.
fn standard<'a>(item: &'a str, headers: &'a HeaderMap) -> Option<Quota<'a>> {
    let name = split(item, ';').next()?;
    let policy = list(headers, "ratelimit-policy").find(|it| split(it, ';').next() == Some(name));
    let of_policy = |key| parameter(policy?, key);
    let counts_requests = match of_policy("qu") {
        None | Some("\"requests\"") => true,
        Some("\"content-bytes\"") => false,
        // Such as `concurrent-requests`, which no wait restores.
        Some(_) => return None,
    };
    Some(Quota {
        name,
        remaining: decimal(parameter(item, "r")?)?,
        limit: of_policy("q").and_then(decimal),
        reset: seconds(parameter(item, "t").or_else(|| of_policy("w"))?)?,
        refills: false,
        counts_requests,
    })
}

/// The first items of a structured list (RFC 9651), which may span several lines.
fn list<'a>(headers: &'a HeaderMap, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let lines = headers.get_all(name).into_iter().filter_map(|line| line.to_str().ok());
    lines.flat_map(|line| split(line, ',')).take(MAX_QUOTAS)
}

fn parameter<'a>(item: &'a str, key: &str) -> Option<&'a str> {
    split(item, ';').skip(1).find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
}

/// Splits at each `separator` that is not inside quotes.
fn split(text: &str, separator: char) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    let mut is_escaped = false;
    let ends_piece = move |c| {
        is_quoted ^= c == '"' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        c == separator && !is_quoted
    };
    text.split(ends_piece).map(str::trim)
}

/// How a host that has several quotas divides its paths among them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BucketScope {
    /// By the first segment, such as `/search` or `/graphql`, as GitHub does.
    FirstSegment,
    /// By the route and the first id in it, such as a channel's, as Discord does.
    RouteAndFirstId,
}

impl BucketScope {
    /// The segments of `path` that decide its bucket.
    pub fn segments(self, path: &str) -> impl Iterator<Item = &str> {
        let count = match self {
            Self::FirstSegment => 1,
            Self::RouteAndFirstId => usize::MAX,
        };
        let mut has_id = false;
        let is_kept = move |segment: &&str| {
            let is_id = segment.bytes().all(|byte| byte.is_ascii_digit());
            !is_id || !std::mem::replace(&mut has_id, true)
        };
        path.split('/').filter(|segment| !segment.is_empty()).take(count).filter(is_kept)
    }
}

/// The scope of a response's quota, if it names one bucket of several.
pub fn bucket_scope(headers: &HeaderMap) -> Option<BucketScope> {
    if headers.contains_key("x-ratelimit-bucket") {
        return Some(BucketScope::RouteAndFirstId);
    }
    headers.contains_key("x-ratelimit-resource").then_some(BucketScope::FirstSegment)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fields::headers;

    /// Each quota's remaining units, limit and milliseconds to its reset.
    fn read(fields: &[(&str, &str)]) -> Vec<(f64, Option<f64>, u128)> {
        let mut headers = headers(fields);
        headers.insert("date", "Thu, 29 Feb 2024 23:59:30 GMT".parse().unwrap());
        quotas(&headers).iter().map(|it| (it.remaining, it.limit, it.reset.as_millis())).collect()
    }

    #[test]
    fn the_drafts_lists_may_span_lines_and_quote_separators() {
        let fields = [
            ("ratelimit", r#""a,\";r=9";r=5;t=2, broken;r=x;t=1"#),
            ("ratelimit", r#""day"; r=70;pk=:YQ==:, "slots";r=0;t=1"#),
            ("ratelimit-policy", r#""day";q=100;w=86400, "slots";q=2;qu="concurrent-requests""#),
        ];
        assert_eq!(read(&fields), [(5.0, None, 2_000), (70.0, Some(100.0), 86_400_000)]);
    }

    #[test]
    fn the_forms_of_real_apis_are_read() {
        let github = [
            ("x-ratelimit-limit", "60"),
            ("x-ratelimit-remaining", "59"),
            ("x-ratelimit-reset", "1709251200"),
        ];
        assert_eq!(read(&github), [(59.0, Some(60.0), 30_000)]);
        let discord = [&github[..], &[("x-ratelimit-reset-after", "1.5")]].concat();
        assert_eq!(read(&discord), [(59.0, Some(60.0), 1_500)]);
        let envoy = [("x-ratelimit-limit", "10, 10;w=1"), github[1], ("x-ratelimit-reset", "1")];
        assert_eq!(read(&envoy), [(59.0, Some(10.0), 1_000)]);
        let openai = [
            ("x-ratelimit-remaining-requests", "3"),
            ("x-ratelimit-reset-requests", "1s"),
            ("x-ratelimit-limit-tokens", "150000"),
            ("x-ratelimit-remaining-tokens", "149984"),
            ("x-ratelimit-reset-tokens", "6m0s"),
        ];
        assert_eq!(read(&openai), [(3.0, None, 1_000), (149_984.0, Some(150_000.0), 360_000)]);
        let anthropic = [
            ("anthropic-ratelimit-input-tokens-remaining", "0"),
            ("anthropic-ratelimit-input-tokens-reset", "2024-03-01T00:00:00Z"),
        ];
        assert_eq!(read(&anthropic), [(0.0, None, 30_000)]);
        assert_eq!(read(&[("x-ratelimit-remaining", "-1"), github[2]]), []);
    }

    #[test]
    fn a_bucket_is_decided_by_some_of_the_path() {
        let bucket = |scope: BucketScope, path| scope.segments(path).collect::<Vec<_>>().join("/");
        assert_eq!(bucket(BucketScope::FirstSegment, "/search/issues"), "search");
        let path = "/api/v10/channels/7/messages/8";
        assert_eq!(bucket(BucketScope::RouteAndFirstId, path), "api/v10/channels/7/messages");
    }
}
