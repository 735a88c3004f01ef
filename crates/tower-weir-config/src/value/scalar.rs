//! Times, shares, paths, networks and secrets.

use std::convert::Infallible;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use tower_weir_core::key;

/// A length of time with its unit, up to a year: `"250ms"`, `"1.5s"`, `"1m 30s"`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(pub Duration);

from_text!(Time, "a time such as \"250ms\" or \"30s\"");

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const YEAR: Duration = Duration::from_secs(366 * 24 * 3600);
        // In lower case, as humantime would read "5M" as five months.
        match humantime::parse_duration(&text.trim().to_lowercase()) {
            Ok(time) if time <= YEAR => Ok(Self(time)),
            Ok(_) => Err(format!("{text:?} is longer than a year")),
            Err(_) if text.trim().parse().is_ok_and(|number: f64| number > 0.0) => {
                Err(format!("{text} needs a unit, as in \"{text}s\" or \"{text}ms\""))
            }
            Err(_) => Err(format!("{text:?} is not a time such as \"250ms\", \"30s\" or \"5m\"")),
        }
    }
}

/// A part of the whole: `0.25` or `"25%"`.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub struct Share(pub f64);

from_text!(Share, "a share such as 0.25 or \"25%\"", {
    "type": ["number", "string"], "minimum": 0, "maximum": 1
});

impl FromStr for Share {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let share = match text.trim().strip_suffix('%') {
            Some(percent) => percent.trim().parse().map(|percent: f64| percent / 100.0),
            None => text.trim().parse(),
        };
        let share = share.ok().filter(|share| (0.0..=1.0).contains(share)).map(Self);
        share.ok_or_else(|| format!("{text:?} is not between 0 and 1; half is 0.5 or \"50%\""))
    }
}

/// An amount with its unit, such as `"100/s"` or `"2Mbit/s"`, which the layer that takes it reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Quantity(pub String);

from_text!(Quantity, "an amount with its unit, such as \"100/s\"");

impl FromStr for Quantity {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self(text.to_owned()))
    }
}

/// A path relative to the file it is written in. [`SourceFile::resolve`](crate::SourceFile::resolve) says
/// where it leads.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FilePath(pub(crate) PathBuf);

from_text!(FilePath, "a path, relative to this file");

impl FromStr for FilePath {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        if text.trim().is_empty() {
            return Err("the path is empty");
        }
        // Errors quote paths, and this may be a private key.
        if text.contains("-----BEGIN") || text.trim().contains('\n') {
            return Err("give the path of a file, not its contents");
        }
        Ok(Self(text.into()))
    }
}

/// An address or a network, already checked: `"192.0.2.7"`, `"10.0.0.0/8"`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Network(String);

from_text!(Network, "an address or a network such as \"10.0.0.0/8\"");

impl FromStr for Network {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        key::parse_network(text).map(|network| Self(network.trunc().to_string()))
    }
}

impl Network {
    /// This network, and then each one that contains it.
    pub fn and_wider(&self) -> impl Iterator<Item = Self> {
        let wider = std::iter::successors(key::parse_network(&self.0).ok(), |net| net.supernet());
        wider.map(|network| Self(network.to_string()))
    }
}

impl AsRef<str> for Network {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

/// Text that `Debug` does not show, such as a URL with a password or an API key.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Secret(String);

from_text!(Secret, "text in quotes", { "type": "string" });

impl Secret {
    /// The text, which must stay out of logs and errors.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl FromStr for Secret {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        Some(text.trim())
            .filter(|text| !text.is_empty())
            .map(|text| Self(text.into()))
            .ok_or("it is empty")
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}
