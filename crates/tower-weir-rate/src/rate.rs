//! So many in so much time.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

/// A count in a period, such as 100 a minute. A count of 0 admits nothing.
///
/// It parses from `"100/s"`, `"100 / second"`, `"100r/s"`, `"5 per minute"`, `"1,000/day"`,
/// `"10k/h"`, `"20/10s"` or `"0.5/s"`, in any letter case. A month has no fixed length, so
/// `"1000/month"` parses as a [`Limit`](crate::Limit) instead.
///
/// ```
/// # use tower_weir_rate::Rate;
/// assert_eq!("5 per minute".parse(), Ok(Rate::per_minute(5)));
/// assert_eq!(Rate::per_minute(5).to_string(), "5/min");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rate {
    count: u64,
    period: Duration,
}

const MINUTE: u64 = 60;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;

/// Each unit's length and its spellings, of which the first is the one displayed.
const UNITS: [(Duration, &[&str]); 6] = [
    (Duration::from_secs(7 * DAY), &["week", "w", "wk", "weeks"]),
    (Duration::from_secs(DAY), &["day", "d", "days"]),
    (Duration::from_secs(HOUR), &["h", "hr", "hrs", "hour", "hours"]),
    (Duration::from_secs(MINUTE), &["min", "m", "mins", "minute", "minutes"]),
    (Duration::from_secs(1), &["s", "sec", "secs", "second", "seconds"]),
    (Duration::from_millis(1), &["ms", "msec", "millis", "millisecond", "milliseconds"]),
];

const MONTH: [&str; 5] = ["month", "months", "mo", "mon", "calendarmonth"];

const EXAMPLES: &str = r#""100/s", "5/min" or "20/10s""#;

/// What one of an amount's unit is worth, as a numerator and a denominator, or why it is unknown.
type Scale = Result<(u128, u128), &'static str>;

impl Rate {
    /// `count` in every `period`.
    pub const fn new(count: u64, period: Duration) -> Self {
        Self { count, period }
    }

    /// `count` a second.
    pub const fn per_second(count: u64) -> Self {
        Self::new(count, Duration::from_secs(1))
    }

    /// `count` a minute.
    pub const fn per_minute(count: u64) -> Self {
        Self::new(count, Duration::from_secs(MINUTE))
    }

    /// `count` an hour.
    pub const fn per_hour(count: u64) -> Self {
        Self::new(count, Duration::from_secs(HOUR))
    }

    /// `count` a day.
    pub const fn per_day(count: u64) -> Self {
        Self::new(count, Duration::from_secs(DAY))
    }

    /// How many in each period.
    pub const fn count(self) -> u64 {
        self.count
    }

    /// The period.
    pub const fn period(self) -> Duration {
        self.period
    }

    /// The rate as a number a second.
    pub fn as_per_second(self) -> f64 {
        self.count as f64 / self.period.as_secs_f64()
    }

    /// Reads `<amount>/<period>`, where `scale` knows the amount's units.
    pub(crate) fn parse(text: &str, scale: fn(&str) -> Scale) -> Result<Self, &'static str> {
        let (amount, period) = split_period(text).ok_or("it has no period")?;
        let (count, periods) = parse_amount(amount, scale)?;
        let nanos = parse_period(period)?.as_nanos().saturating_mul(periods);
        let nanos =
            nanos.try_into().map_err(|_| "it has too many decimal places for its period")?;
        Ok(Self::new(count, Duration::from_nanos(nanos)))
    }

    /// Reads the count of `<amount>/month`. Returns `None` if the period is not months.
    pub(crate) fn parse_monthly(text: &str) -> Option<Result<u64, ParseRateError>> {
        let (amount, period) = split_period(text)?;
        let (months, unit) = split_number(period);
        let count = parse_amount(amount, requests_in).and_then(|amount| match (amount, months) {
            ((count, 1), "" | "1") => Ok(count),
            ((_, 1), _) => Err("months are counted one at a time (write a quarter as 90days)"),
            _ => Err("a month's count must be a whole number"),
        });
        let explain = |problem| ParseRateError::new(text, problem, r#""1000/month""#);
        is_month(unit).then(|| count.map_err(explain))
    }
}

fn is_month(unit: &str) -> bool {
    MONTH.contains(&&*unit.to_ascii_lowercase().replace([' ', '-', '_'], ""))
}

fn requests_in(unit: &str) -> Scale {
    match unit.to_ascii_lowercase().as_str() {
        "" | "r" | "req" | "reqs" | "request" | "requests" | "call" | "calls" => Ok((1, 1)),
        "token" | "tokens" => Ok((1, 1)),
        "k" => Ok((1_000, 1)),
        _ => Err("its count is not a number of requests"),
    }
}

/// Splits at `/` or `per`.
fn split_period(text: &str) -> Option<(&str, &str)> {
    text.split_once('/').or_else(|| {
        let at = text.to_ascii_lowercase().find("per")?;
        Some((&text[..at], &text[at + "per".len()..]))
    })
}

/// An amount as a whole count in a whole number of periods: 0.5 is 1 in 2.
fn parse_amount(text: &str, scale: fn(&str) -> Scale) -> Result<(u64, u128), &'static str> {
    let (number, unit) = split_number(text);
    let (digits, places) = decimal(number)?;
    let (times, over) = scale(unit)?;
    let common = greatest_common_divisor(digits * times, places * over);
    let count = (digits * times / common).try_into().map_err(|_| "it is too large")?;
    Ok((count, places * over / common))
}

fn parse_period(text: &str) -> Result<Duration, &'static str> {
    let (number, unit) = split_number(text);
    let spelled = |names: &[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(unit));
    let Some((unit, _)) = UNITS.iter().find(|(_, names)| spelled(names)) else {
        return Err(match is_month(unit) {
            true => "a month has no fixed length (parse it as a `Limit`, or write 30days)",
            false => "its period is not in ms, s, min, h, day, week or month",
        });
    };
    let (digits, places) = if number.is_empty() { (1, 1) } else { decimal(number)? };
    match u64::try_from(unit.as_nanos() * digits / places) {
        Ok(0) => Err("its period is zero"),
        Ok(nanos) => Ok(Duration::from_nanos(nanos)),
        Err(_) => Err("its period is too long"),
    }
}

fn split_number(text: &str) -> (&str, &str) {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    (number.trim(), unit.trim())
}

/// A number as its digits and a power of ten to divide them by.
fn decimal(text: &str) -> Result<(u128, u128), &'static str> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let is_separator = |c: char| c == ',' || c == '_' || c.is_whitespace();
    let groups: Vec<_> = whole.split(is_separator).collect();
    let leads_thousands = (1..=3).contains(&groups[0].len()) && !groups[0].starts_with('0');
    if groups.len() > 1 && !(leads_thousands && groups[1..].iter().all(|group| group.len() == 3)) {
        return Err("its digits are not grouped in threes (a fraction takes a point)");
    }
    if groups.len() == 1 && leads_thousands && fraction.len() == 3 {
        return Err("its point could mark thousands or a fraction");
    }
    let digits = groups.concat() + fraction;
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err("it does not start with a number, zero or more");
    }
    let digits: u64 = digits.parse().map_err(|_| "it is too large")?;
    let places = u32::try_from(fraction.len()).ok().and_then(|places| 10u64.checked_pow(places));
    Ok((digits.into(), places.ok_or("it has too many decimal places")?.into()))
}

fn greatest_common_divisor(a: u128, b: u128) -> u128 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

impl FromStr for Rate {
    type Err = ParseRateError;

    fn from_str(text: &str) -> Result<Self, ParseRateError> {
        let lowercase = text.trim().to_ascii_lowercase();
        let abbreviations = [("rps", "/s"), ("qps", "/s"), ("rpm", "/min")];
        let spelled_out = abbreviations
            .iter()
            .find_map(|(short, long)| Some(format!("{}{long}", lowercase.strip_suffix(short)?)));
        Self::parse(spelled_out.as_deref().unwrap_or(text), requests_in)
            .map_err(|problem| ParseRateError::new(text, problem, EXAMPLES))
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (count, period) = (self.count, self.period.as_nanos());
        match UNITS.iter().find(|(unit, _)| period.is_multiple_of(unit.as_nanos())) {
            Some((unit, names)) if *unit == self.period => write!(f, "{count}/{}", names[0]),
            Some((unit, names)) => write!(f, "{count}/{}{}", period / unit.as_nanos(), names[0]),
            None => write!(f, "{count}/{}.{:06}ms", period / 1_000_000, period % 1_000_000),
        }
    }
}

/// Text that is not a [`Rate`], a [`Limit`](crate::Limit) or a [`ByteRate`](crate::ByteRate).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseRateError(String);

impl ParseRateError {
    pub(crate) fn new(text: &str, problem: &str, examples: &str) -> Self {
        Self(format!("{text:?} is not a rate: {problem}; write it like {examples}"))
    }
}

impl fmt::Display for ParseRateError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for ParseRateError {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_spellings_mean_the_same() {
        let every = |count, seconds| Rate::new(count, Duration::from_secs(seconds));
        for (expected, spellings) in [
            (every(100, 1), &["100/s", " 100 / Second ", "100r/s", "100 req/sec", "100 RPS"][..]),
            (every(100, 1), &["100 per second", "100.0/s", "100/1s", "100\u{a0}/\u{a0}s"]),
            (every(5, 60), &["5/min", "5/minute", "5r/m", "5 requests per MINUTE", "5/60s"]),
            (every(1_000, DAY), &["1000/day", "1,000/d", "1_000/24h", "1 000/day", "1k/day"]),
            (every(20, 10), &["20/10s", "20 / 10 seconds", "20/10000ms"]),
            (every(1, 2), &["0.5/s", ".5/s", "0.500/s"]),
            (every(3, 90), &["3/1.5min"]),
            (every(0, 1), &["0/s"]),
        ] {
            for spelling in spellings {
                assert_eq!(spelling.parse(), Ok(expected), "{spelling}");
            }
            assert_eq!(expected.to_string().parse(), Ok(expected));
        }
    }

    #[test]
    fn a_month_parses_as_a_limit() {
        let monthly = crate::Limit::calendar_month(1_000);
        for spelling in [
            "1000/month",
            " 1,000 per Month ",
            "1k/mo",
            "1000 requests / 1 month",
            "1000 tokens per calendar month",
            &monthly.to_string(),
        ] {
            assert_eq!(spelling.parse(), Ok(monthly), "{spelling}");
        }
        for (text, cause) in
            [("5/3months", "one at a time"), ("0.5/month", "whole"), ("x/month", "a number")]
        {
            let error = text.parse::<crate::Limit>().unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn mistakes_name_their_cause() {
        for (text, cause) in [
            ("100", "no period"),
            ("", "no period"),
            ("-1/s", "zero or more"),
            ("/s", "zero or more"),
            ("1,5/s", "grouped in threes"),
            ("1.000/s", "thousands or a fraction"),
            ("5/month", "30days"),
            ("5/0s", "period is zero"),
            ("5MB/s", "number of requests"),
            ("99999999999999999999/s", "too large"),
            ("1/99999999999week", "too long"),
            ("7.00034/week", "decimal places"),
        ] {
            let error = text.parse::<Rate>().unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
