//! A JSON number that keeps its digits.
//!
//! An `f64` would turn the id `25000000000000000001` into `2.5e19`. serde_json's
//! `arbitrary_precision` feature is no way out, as it would change how the app's own code parses.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};

use serde::de::IgnoredAny;

use super::Text;

/// Compared by exact value, so `1`, `1.0` and `10e-1` are equal.
#[derive(Clone, Debug)]
pub(crate) enum Number {
    Integer(i64),
    /// Any other, as it was written.
    Literal(Text),
}

/// A number in normal form: `sign × 0.DIGITS × 10^exponent`, with no zero at either end of the
/// digits. Zero has the sign 0 and no digits.
#[derive(PartialEq, Eq, Hash)]
struct Decimal {
    sign: i8,
    exponent: i64,
    digits: String,
}

impl Number {
    /// `None` unless the text is exactly one number in JSON's grammar.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let is_number = text.starts_with(|c: char| c == '-' || c.is_ascii_digit())
            && text.ends_with(|c: char| c.is_ascii_digit())
            && serde_json::from_str::<IgnoredAny>(text).is_ok();
        is_number.then(|| text.parse().map_or_else(|_| Self::Literal(text.into()), Self::Integer))
    }

    /// The nearest `f64`.
    pub(crate) fn as_f64(&self) -> f64 {
        match self {
            Self::Integer(number) => *number as f64,
            Self::Literal(text) => text.parse::<f64>().unwrap_or(0.0).clamp(f64::MIN, f64::MAX),
        }
    }

    pub(crate) fn is_integer(&self) -> bool {
        matches!(self, Self::Integer(_)) || {
            let decimal = self.decimal();
            decimal.exponent >= decimal.digits.len() as i64
        }
    }

    fn decimal(&self) -> Decimal {
        let text = self.to_string();
        let unsigned = text.trim_start_matches('-');
        let (mantissa, power) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let all_digits = [whole, fraction].concat();
        let significant = all_digits.trim_start_matches('0');
        if significant.is_empty() {
            return Decimal { sign: 0, exponent: 0, digits: String::new() };
        }
        // Through `f64`, so that an exponent of any length saturates.
        let power = power.parse::<f64>().unwrap_or(0.0) as i64;
        Decimal {
            sign: if text.starts_with('-') { -1 } else { 1 },
            exponent: power.saturating_add(significant.len() as i64 - fraction.len() as i64),
            digits: significant.trim_end_matches('0').to_owned(),
        }
    }
}

impl Ord for Number {
    fn cmp(&self, other: &Self) -> Ordering {
        if let (Self::Integer(a), Self::Integer(b)) = (self, other) {
            return a.cmp(b);
        }
        // Rounding keeps the order, so the digits matter only if both round to the same float.
        let rounded = self.as_f64().partial_cmp(&other.as_f64()).unwrap_or(Ordering::Equal);
        rounded.then_with(|| {
            let a = self.decimal();
            let b = other.decimal();
            let magnitude = (a.exponent, &a.digits).cmp(&(b.exponent, &b.digits));
            a.sign.cmp(&b.sign).then(if a.sign < 0 { magnitude.reverse() } else { magnitude })
        })
    }
}

impl PartialOrd for Number {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Number {}

impl Hash for Number {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.decimal().hash(state);
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(number) => number.fmt(f),
            Self::Literal(text) => f.write_str(text),
        }
    }
}
