//! So many bytes in so much time.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::{ParseRateError, Rate};

/// A speed in bytes or bits. It parses from `"1MB/s"`, `"256KiB/s"`, `"2Mbit/s"` or `"10 Mbps"`.
///
/// `k`, `M`, `G` and `T` are powers of 1,000, and `Ki`, `Mi`, `Gi` and `Ti` of 1,024.
///
/// ```
/// # use tower_weir_rate::ByteRate;
/// assert_eq!("8Mbit/s".parse(), Ok(ByteRate::bytes_per_second(1_000_000)));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ByteRate(Rate);

impl ByteRate {
    /// So many bytes a second.
    pub const fn bytes_per_second(bytes: u64) -> Self {
        Self(Rate::per_second(bytes))
    }

    /// So many bits a second.
    pub const fn bits_per_second(bits: u64) -> Self {
        Self(Rate::new(bits, Duration::from_secs(8)))
    }

    /// The speed as a rate whose unit is a byte.
    pub const fn rate(self) -> Rate {
        self.0
    }
}

/// The bytes in a unit, as a fraction.
fn bytes_in(unit: &str) -> Result<(u128, u128), &'static str> {
    let lowercase = unit.to_ascii_lowercase();
    let ending = |endings: &[&str]| endings.iter().find_map(|end| lowercase.strip_suffix(end));
    let (prefix, per_byte) = match (ending(&["bit", "bits"]), ending(&["byte", "bytes", "b"])) {
        (Some(prefix), _) => (prefix, 8),
        // People write `mb/s` for megabytes as often as for megabits.
        (_, Some(prefix)) if unit.ends_with('b') && !prefix.ends_with('i') => {
            return Err("a small b could mean bits or bytes");
        }
        (_, Some(prefix)) => (prefix, 1),
        _ => return Err("it names no unit of bytes or bits"),
    };
    let (letter, base) = prefix.strip_suffix('i').map_or((prefix, 1_000u128), |rest| (rest, 1_024));
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == letter);
    Ok((base.pow(power.ok_or("its unit's prefix is not k, M, G or T")? as u32), per_byte))
}

/// A rate of bytes in the unit that makes its number the smallest whole one, as people write it.
pub(super) fn describe_speed(rate: Rate) -> String {
    const UNITS: [&str; 11] =
        ["B", "kB", "MB", "GB", "KiB", "MiB", "GiB", "bit", "kbit", "Mbit", "Gbit"];
    let exact = UNITS.iter().filter_map(|unit| {
        let (bytes, per) = bytes_in(unit).ok()?;
        let count = rate.as_per_second() * per as f64 / bytes as f64;
        (count.fract() == 0.0).then_some((count as u64, unit))
    });
    match exact.min_by_key(|&(count, _)| count) {
        Some((count, unit)) => format!("{count}{unit}/s"),
        None => ByteRate(rate).to_string(),
    }
}

impl FromStr for ByteRate {
    type Err = ParseRateError;

    fn from_str(text: &str) -> Result<Self, ParseRateError> {
        let abbreviations = [("bps", "bit/s"), ("Bps", "B/s")];
        let spelled_out = abbreviations
            .iter()
            .find_map(|(short, long)| Some(format!("{}{long}", text.trim().strip_suffix(short)?)));
        Rate::parse(spelled_out.as_deref().unwrap_or(text), bytes_in).map(Self).map_err(|problem| {
            ParseRateError::new(text, problem, r#""1MB/s", "256KiB/s" or "2Mbit/s""#)
        })
    }
}

impl fmt::Display for ByteRate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.to_string().replacen('/', "B/", 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_of_bytes_and_bits() {
        for (bytes, spellings) in [
            (1e6, &["1MB/s", "1 mB / second", "8Mbit/s", "8 mbps", "1MBps", "1000 kbytes/s"][..]),
            (262_144.0, &["256KiB/s", "256kib/s", "0.25MiB/s", "2Mibit/s"]),
            (0.125, &["1bit/s", "1 bps"]),
            (100.0, &["6kB/min", "100 bytes per second"]),
        ] {
            for spelling in spellings {
                let speed: ByteRate = spelling.parse().unwrap();
                assert_eq!(speed.rate().as_per_second(), bytes, "{spelling}");
                assert_eq!(speed.to_string().parse(), Ok(speed));
            }
        }
    }

    #[test]
    fn a_speed_is_described_as_people_write_it() {
        for written in ["2Mbit/s", "1MB/s", "256KiB/s", "100B/s", "100Mbit/s", "1B/min"] {
            assert_eq!(describe_speed(written.parse::<ByteRate>().unwrap().rate()), written);
        }
    }

    #[test]
    fn what_is_ambiguous_is_refused() {
        for (text, cause) in [
            ("1mb/s", "bits or bytes"),
            ("100/s", "no unit"),
            ("1MB", "no period"),
            ("1XB/s", "prefix"),
        ] {
            let error = text.parse::<ByteRate>().unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
