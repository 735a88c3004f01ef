//! The ways in which APIs write a time or a duration.

use std::time::{Duration, SystemTime};

use http::HeaderMap;
use http::header::DATE;

use super::{http_date, text};

/// Greater numbers of seconds are read as this, so that no sum of them overflows.
const MAX_SECONDS: f64 = 1e13;
/// `Date` is rounded down to a second, and the response took some time to arrive.
const MAX_DATE_AGE: Duration = Duration::from_secs(2);
/// A reset this great is a Unix time, since as a delay it would be 31 years. One that is a
/// thousand times greater still is a Unix time in milliseconds.
const MIN_UNIX_TIME: Duration = Duration::from_secs(1_000_000_000);

/// Digits with an optional fraction.
pub(super) fn decimal(text: &str) -> Option<f64> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    text.parse().ok().filter(|_| is_plain).map(|number: f64| number.min(MAX_SECONDS))
}

pub(super) fn seconds(text: &str) -> Option<Duration> {
    decimal(text).map(Duration::from_secs_f64)
}

/// The time until a quota's reset, which may be a delay, a Unix time, a duration or a date.
pub(super) fn reset(text: &str, headers: &HeaderMap) -> Option<Duration> {
    let since_epoch = match seconds(text) {
        Some(delay) if delay < MIN_UNIX_TIME => return Some(delay),
        Some(unix) if unix < MIN_UNIX_TIME * 1_000 => unix,
        Some(unix_millis) => unix_millis / 1_000,
        None => match go_duration(text) {
            Some(delay) => return Some(delay),
            None => rfc3339(text)?,
        },
    };
    Some(until(SystemTime::UNIX_EPOCH.checked_add(since_epoch)?, headers))
}

/// The time until `moment` on the server's clock. Ours is finer, so it serves while the two agree.
pub(super) fn until(moment: SystemTime, headers: &HeaderMap) -> Duration {
    let ours = SystemTime::now();
    let agrees = |&theirs: &SystemTime| ours.duration_since(theirs).is_ok_and(|d| d < MAX_DATE_AGE);
    let theirs = text(headers, DATE.as_str()).and_then(http_date);
    let now = theirs.filter(|theirs| !agrees(theirs)).unwrap_or(ours);
    moment.duration_since(now).unwrap_or_default()
}

/// A duration as Go prints it, such as `6m0s` or `12ms`.
fn go_duration(mut text: &str) -> Option<Duration> {
    let mut total = 0.0;
    loop {
        let (count, rest) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic())?);
        let unit_length = rest.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(rest.len());
        let (unit, rest) = rest.split_at(unit_length);
        let unit_seconds = match unit {
            "d" => 86_400.0,
            "h" => 3_600.0,
            "m" => 60.0,
            "s" => 1.0,
            "ms" => 1e-3,
            "us" => 1e-6,
            "ns" => 1e-9,
            _ => return None,
        };
        total += decimal(count)? * unit_seconds;
        if rest.is_empty() {
            return Some(Duration::from_secs_f64(total.min(MAX_SECONDS)));
        }
        text = rest;
    }
}

/// The Unix time of a date such as `2027-01-02T15:04:05.5Z` or `2027-01-02T16:04:05+01:00`.
fn rfc3339(text: &str) -> Option<Duration> {
    let number = |digits: &str| digits.parse::<u16>().ok().map(i64::from);
    let (date, time) = text.split_once(['T', 't', ' '])?;
    let (time, zone) = time.split_at(time.find(['Z', 'z', '+', '-'])?);
    let (year, month_and_day) = date.split_once('-')?;
    let (month, day) = month_and_day.split_once('-')?;
    let (hour_and_minute, second) = time.rsplit_once(':')?;
    let minutes = |text: &str| {
        let (hour, minute) = text.split_once(':')?;
        Some(number(hour)? * 60 + number(minute)?)
    };
    let offset = match zone.split_at(1) {
        ("+", offset) => minutes(offset)?,
        ("-", offset) => -minutes(offset)?,
        _ => 0,
    };
    let days = days_from_civil(number(year)?, number(month)?, number(day)?);
    let minutes = u64::try_from(days * 24 * 60 + minutes(hour_and_minute)? - offset).ok()?;
    Some(Duration::from_secs(minutes * 60) + seconds(second)?)
}

/// Days since 1970-01-01, by Howard Hinnant's `days_from_civil`. Its years start in March, which
/// puts the leap day last.
fn days_from_civil(year: i64, month: i64, day: i64) -> i64 {
    const DAYS_BEFORE_1970: i64 = 719_468;
    let year = year - i64::from(month <= 2);
    let day_of_year = (153 * ((month + 9) % 12) + 2) / 5 + day - 1;
    year * 365 + year / 4 - year / 100 + year / 400 + day_of_year - DAYS_BEFORE_1970
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fields::headers;

    #[test]
    fn every_form_of_a_reset_is_read() {
        // Unix time 1,709,251,170, on a leap day.
        let headers = headers(&[("date", "Thu, 29 Feb 2024 23:59:30 GMT")]);
        for (text, millis) in [
            ("30", 30_000),
            ("0.25", 250),
            ("1709251200", 30_000),
            ("1709251200.5", 30_500),
            ("1709251200500", 30_500),
            ("1709251100", 0),
            ("6m0s", 360_000),
            ("1h2m3.5s", 3_723_500),
            ("12ms", 12),
            ("2024-03-01T00:00:00Z", 30_000),
            ("2024-03-01T01:00:00.5+01:00", 30_500),
            ("2024-02-29T19:00:00-05:00", 30_000),
        ] {
            assert_eq!(reset(text, &headers), Some(Duration::from_millis(millis)), "{text}");
        }
        for malformed in ["", "s", "5x", "1m2", "-5", "2024-03-01", "2024-03-01T00:00Z"] {
            assert_eq!(reset(malformed, &headers), None, "{malformed}");
        }
    }

    #[test]
    fn our_clock_serves_while_it_agrees_with_the_servers() {
        let now = SystemTime::now();
        let headers = headers(&[("date", &httpdate::fmt_http_date(now))]);
        assert_eq!(until(now, &headers), Duration::ZERO);
    }
}
