//! The response fields in which servers say when to call again. Malformed ones are ignored.

mod quota;
mod time;

use std::time::{Duration, SystemTime};

use http::header::RETRY_AFTER;
use http::{HeaderMap, HeaderName, HeaderValue};
use tower_weir_core::grpc;

pub use self::quota::{BucketScope, Quota, bucket_scope, quotas};

/// `true` or `false`, as the OpenAI and Anthropic SDKs read it.
const SHOULD_RETRY: HeaderName = HeaderName::from_static("x-should-retry");

/// How long the server asks its caller to wait. The most precise field wins.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let in_millis = |name| Some(time::seconds(text(headers, name)?)? / 1_000);
    let standard = || {
        let value = text(headers, RETRY_AFTER.as_str())?;
        time::seconds(value).or_else(|| Some(time::until(http_date(value)?, headers)))
    };
    in_millis(grpc::PUSHBACK.as_str()).or_else(|| in_millis("retry-after-ms")).or_else(standard)
}

/// Whether the server says outright that the call should, or should not, be tried again.
pub fn should_retry(headers: &HeaderMap) -> Option<bool> {
    // A negative or unreadable pushback means "do not retry" (gRFC A6).
    if let Some(pushback) = headers.get(grpc::PUSHBACK)
        && !pushback.to_str().is_ok_and(|millis| millis.trim().parse::<u32>().is_ok())
    {
        return Some(false);
    }
    let advice =
        text(headers, SHOULD_RETRY.as_str()).or_else(|| text(headers, "stripe-should-retry"))?;
    advice.to_ascii_lowercase().parse().ok()
}

/// Tells whoever gets this response not to retry it, in HTTP's or gRPC's way.
pub fn forbid_retry(headers: &mut HeaderMap) {
    let (name, value) = match grpc::flavor(headers) {
        Some(_) => (grpc::PUSHBACK, "-1"),
        None => (SHOULD_RETRY, "false"),
    };
    // A map that is full goes without the advice.
    let _ = headers.try_insert(name, HeaderValue::from_static(value));
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(headers.get(name)?.to_str().ok()?.trim())
}

fn http_date(text: &str) -> Option<SystemTime> {
    httpdate::parse_http_date(text).ok()
}

#[cfg(test)]
pub(crate) fn headers(fields: &[(&str, &str)]) -> HeaderMap {
    fields.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_a_wait_is_read() {
        let millis =
            |fields: &[(&str, &str)]| retry_after(&headers(fields)).map(|wait| wait.as_millis());
        assert_eq!(millis(&[("retry-after", " 2 ")]), Some(2_000));
        assert_eq!(millis(&[("retry-after", "2.5")]), Some(2_500));
        assert_eq!(millis(&[("retry-after", "2"), ("retry-after-ms", "1250")]), Some(1_250));
        assert_eq!(millis(&[("grpc-retry-pushback-ms", "40")]), Some(40));
        let date = ("date", "Sun, 06 Nov 1994 08:49:37 GMT");
        assert_eq!(millis(&[date, ("retry-after", "Sun, 06 Nov 1994 08:49:40 GMT")]), Some(3_000));
        assert_eq!(millis(&[date, ("retry-after", "Sun, 06 Nov 1994 08:00:00 GMT")]), Some(0));
        assert!(millis(&[("retry-after", &"9".repeat(400))]) > Some(86_400_000));
        for malformed in ["", "-1", "soon", "NaN", "inf", "1e3", "1.2.3"] {
            assert_eq!(millis(&[("retry-after", malformed)]), None, "{malformed}");
        }
    }

    #[test]
    fn advice_on_retrying_is_read_and_written() {
        let advice = |name, value| should_retry(&headers(&[(name, value)]));
        assert_eq!(advice("x-should-retry", "True"), Some(true));
        assert_eq!(advice("stripe-should-retry", "false"), Some(false));
        assert_eq!(advice("grpc-retry-pushback-ms", "-1"), Some(false));
        assert_eq!(advice("grpc-retry-pushback-ms", "later"), Some(false));
        assert_eq!(advice("grpc-retry-pushback-ms", "10"), None);
        for content_type in ["application/grpc", "text/plain"] {
            let mut headers = headers(&[("content-type", content_type)]);
            forbid_retry(&mut headers);
            assert_eq!(should_retry(&headers), Some(false));
        }
    }
}
