//! The kinds of value that only the gateway's keys take.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use http::Uri;
use http::uri::{Authority, PathAndQuery, Scheme};

use crate::Time;

/// An address to listen on. A port alone, or `localhost:` and a port, is on loopback.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address(pub SocketAddr);

from_text!(Address, "an address such as \"127.0.0.1:8080\"", { "type": ["string", "integer"] });

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let port = text.to_ascii_lowercase().trim_start_matches("localhost:").parse();
        let on_loopback = port.map(|port: u16| (Ipv4Addr::LOCALHOST, port).into());
        on_loopback.or_else(|_| text.parse()).map(Self).map_err(|_| {
            format!(
                "{text:?} is not an address and a port, such as \"127.0.0.1:8080\" for this \
                 machine alone or \"0.0.0.0:8080\" for every network"
            )
        })
    }
}

/// A [`Time`] above zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Timeout(pub Duration);

from_text!(Timeout, "a time such as \"250ms\" or \"30s\"");

impl FromStr for Timeout {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Time(time) = text.parse()?;
        if time.is_zero() {
            return Err(
                "no time at all would fail every request; give a long one, such as \"1h\"".into()
            );
        }
        Ok(Self(time))
    }
}

/// A number of bytes, from 1 KiB to 1 MiB: `16384`, `"16KiB"`, `"16k"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HeaderSize(pub usize);

from_text!(HeaderSize, "a size such as \"32KiB\"", { "type": ["string", "integer"] });

impl FromStr for HeaderSize {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let size = text.parse().ok().filter(|Size(bytes)| (1000..=1 << 20).contains(bytes));
        let size = size.map(|Size(bytes)| Self(bytes));
        size.ok_or_else(|| format!("{text:?} is not a size from \"1KiB\" to \"1MiB\""))
    }
}

/// A number of bytes above zero: `4096`, `"10MiB"`, `"1.5 GB"`. As in nginx, `"10m"` is 10 MiB.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub usize);

from_text!(Size, "a size such as \"10MiB\"", { "type": ["string", "integer"] });

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = text.trim_end_matches(|c: char| !c.is_ascii_digit());
        let unit: Option<u32> = match &*text[number.len()..].trim().to_ascii_lowercase() {
            "" | "b" | "byte" | "bytes" => Some(1),
            "kb" => Some(1000),
            "mb" => Some(1_000_000),
            "gb" => Some(1_000_000_000),
            "k" | "ki" | "kib" => Some(1 << 10),
            "m" | "mi" | "mib" => Some(1 << 20),
            "g" | "gi" | "gib" => Some(1 << 30),
            _ => None,
        };
        let bytes =
            unit.and_then(|unit| Some(f64::from(unit) * number.trim().parse::<f64>().ok()?));
        match bytes {
            Some(0.0) => {
                Err("a size of zero is ambiguous; to turn this off, leave the key out".into())
            }
            Some(bytes @ 1.0..) => Ok(Self(bytes.round() as usize)),
            _ => Err(format!("{text:?} is not a size such as \"512KiB\" or \"10MB\"")),
        }
    }
}

/// A name for metrics and logs: one line of up to 200 bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label(pub String);

from_text!(Label, "a name such as \"shop\"");

impl FromStr for Label {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        let text = text.trim();
        let is_sound = (1..=200).contains(&text.len()) && !text.contains(char::is_control);
        is_sound.then(|| Self(text.into())).ok_or("a name is one line of 1 to 200 bytes")
    }
}

/// The path of a health check, perhaps with a query.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CheckPath(pub PathAndQuery);

from_text!(CheckPath, "a path such as \"/healthz\"");

impl FromStr for CheckPath {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let path = text.trim().parse().ok().filter(|_| text.trim().starts_with('/'));
        path.map(Self).ok_or_else(|| format!("{text:?} is not a path such as \"/healthz\""))
    }
}

/// Where an upstream is: `http://10.0.0.7:3000`, `https://api.example.com/v2`, `localhost:3000`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct UpstreamUrl {
    /// `http` or `https`.
    pub scheme: Scheme,
    /// The host, and the port if one is given.
    pub authority: Authority,
    /// What goes before each request's path. It does not end in a slash.
    pub base: String,
}

from_text!(UpstreamUrl, "a URL such as \"http://127.0.0.1:3000\"");

impl FromStr for UpstreamUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.contains('@') {
            return Err("a URL cannot hold a user; set `authorization` in `request_headers`".into());
        }
        let text = text.trim();
        if text.contains(['?', '#']) {
            return Err("an upstream's URL cannot have a query or a fragment".into());
        }
        let invalid = || format!("{text:?} is not a URL such as \"http://127.0.0.1:3000\"");
        let (scheme, rest) = match text.split_once("://") {
            Some((name, rest)) if name.eq_ignore_ascii_case("http") => (Scheme::HTTP, rest),
            Some((name, rest)) if name.eq_ignore_ascii_case("https") => (Scheme::HTTPS, rest),
            Some((name, _)) => {
                return Err(format!(
                    "write \"http\" or \"https\" for {name:?}, which carry gRPC and WebSocket too"
                ));
            }
            None if text.contains(':') => (Scheme::HTTP, text),
            None => return Err(invalid()),
        };
        let uri: Uri = format!("{scheme}://{rest}").parse().map_err(|_| invalid())?;
        let is_whole = |authority: &&Authority| {
            let is_bare = authority.as_str() == authority.host();
            !authority.host().is_empty()
                && !authority.host().contains([',', ';'])
                && (is_bare || authority.port_u16().is_some_and(|port| port > 0))
        };
        let authority = uri.authority().filter(is_whole).ok_or_else(invalid)?.clone();
        Ok(Self { scheme, authority, base: uri.path().trim_end_matches('/').into() })
    }
}

impl fmt::Display for UpstreamUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}{}", self.scheme, self.authority, self.base)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_read_as_people_type_them() {
        for (typed, meant) in [
            (" HTTP://app:3000/ ", "http://app:3000"),
            ("localhost:3000", "http://localhost:3000"),
            ("https://[::1]/v2/", "https://[::1]/v2"),
        ] {
            assert_eq!(typed.parse::<UpstreamUrl>().unwrap().to_string(), meant);
        }
        let wrong =
            ["", "3000", ":3000", "http://", "http:/a", "http://a:99999", "a:1,b:2", "ws://a"];
        for typed in wrong {
            assert!(typed.parse::<UpstreamUrl>().is_err(), "{typed}");
        }
        assert!(!"ftp://me:secret@a".parse::<UpstreamUrl>().unwrap_err().contains("secret"));
    }

    #[test]
    fn an_address_is_on_loopback_unless_it_says_otherwise() {
        for (typed, meant) in
            [("80", "127.0.0.1:80"), ("Localhost:80", "127.0.0.1:80"), ("[::]:80", "[::]:80")]
        {
            assert_eq!(typed.parse::<Address>().unwrap().0.to_string(), meant);
        }
        assert!(":80".parse::<Address>().unwrap_err().contains("0.0.0.0"));
    }

    #[test]
    fn sizes_take_the_usual_units() {
        for (typed, bytes) in [("8192", 8192), ("8k", 8192), ("8 KiB", 8192), ("8KB", 8000)] {
            assert_eq!(typed.parse(), Ok(HeaderSize(bytes)));
        }
        for (typed, bytes) in [("1", 1), ("10m", 10 << 20), (" 1.5 GB ", 1_500_000_000)] {
            assert_eq!(typed.parse(), Ok(Size(bytes)));
        }
        for typed in ["", "0", "8", "2MiB", "-8k", "1,5k", "8 bits", "99999999999999999m"] {
            assert!(typed.parse::<HeaderSize>().is_err(), "{typed}");
        }
    }
}
