//! One line of an access log: weir's text or JSON, or nginx's combined format.

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};
use std::time::SystemTime;

use http::{Method, StatusCode, Uri};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use serde::Deserialize;

/// The start of the year 2200, which leaves the limiters room to add their longest spans.
const MAX_UNIX_SECONDS: u64 = 7_258_118_400;
const NOT_IN_A_URI: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

/// What a line says of a request.
#[derive(Debug)]
pub(crate) struct Line<'a> {
    /// Nanoseconds of Unix time.
    pub(crate) time: u64,
    pub(crate) client: IpAddr,
    pub(crate) method: Method,
    pub(crate) uri: Uri,
    pub(crate) status: StatusCode,
    pub(crate) bytes: u64,
    pub(crate) extras: Extras<'a>,
}

/// What only some formats record.
#[derive(Debug, Default)]
pub(crate) struct Extras<'a> {
    /// Whether the format keeps the query. weir's leave it out.
    pub(crate) has_query: bool,
    pub(crate) host: Option<Cow<'a, str>>,
    pub(crate) route: Option<Cow<'a, str>>,
    pub(crate) grpc_status: Option<u8>,
    /// Each of nginx's headers is `-` if the request had none.
    pub(crate) referer: Option<&'a str>,
    pub(crate) user_agent: Option<&'a str>,
    pub(crate) forwarded_for: Option<&'a str>,
}

/// Why a line cannot be judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Flaw {
    Format,
    Time,
    Client,
    Request,
    TooLong,
    Late,
}

impl Flaw {
    pub(crate) fn describe(self) -> &'static str {
        match self {
            Self::Format => "not in weir's text or JSON format, or nginx's combined format",
            Self::Time => "the time cannot be read",
            Self::Client => "the client is not an IP address",
            Self::Request => "the request was malformed, so no rule would have seen it",
            Self::TooLong => "longer than 1 MiB",
            Self::Late => "too far out of order; give the oldest file first",
        }
    }
}

/// Tells the format by what comes before the first quote, so that files can be mixed, and a prefix
/// from syslog or `docker compose logs` does no harm.
pub(crate) fn parse(line: &str) -> Result<Line<'_>, Flaw> {
    let (head, _) = line.split_once('"').ok_or(Flaw::Format)?;
    let quoted = &line[head.len()..];
    let head = head.trim_ascii_end();
    if let Some(prefix) = head.strip_suffix('{') {
        json(&line[prefix.len()..])
    } else if let Some(head) = head.strip_suffix(']') {
        combined(head, Cursor(quoted))
    } else {
        text(head, Cursor(quoted))
    }
}

/// `192.0.2.1 - ann [01/Mar/2026:12:00:00 +0100] "GET /?a=b HTTP/1.1" 200 5 "referer" "agent"`
fn combined<'a>(head: &str, mut cursor: Cursor<'a>) -> Result<Line<'a>, Flaw> {
    let (names, time) = head.rsplit_once('[').ok_or(Flaw::Format)?;
    let request = cursor.quoted().ok_or(Flaw::Format)?;
    let status = cursor.word().parse().map_err(|_| Flaw::Format)?;
    let bytes = match cursor.word() {
        "-" => 0,
        number => number.parse().map_err(|_| Flaw::Format)?,
    };
    // The address comes before the identity and the user, whose name may have spaces in it.
    let client = names.split_ascii_whitespace().rev().skip(2).find_map(address);
    let mut request = request.split_ascii_whitespace();
    let (method, target) = request.next().zip(request.next()).ok_or(Flaw::Request)?;
    Ok(Line {
        time: common_log_time(time).or_else(|| rfc3339_time(time)).ok_or(Flaw::Time)?,
        client: client.ok_or(Flaw::Client)?,
        method: method_of(method)?,
        uri: uri_of(&unescape(target))?,
        status,
        bytes,
        extras: Extras {
            has_query: true,
            referer: cursor.quoted(),
            user_agent: cursor.quoted(),
            forwarded_for: cursor.quoted(),
            ..Extras::default()
        },
    })
}

/// `2026-03-01T11:00:00.000Z 192.0.2.1 GET "/" HTTP/1.1 200 5B 0.3ms route="all"`
fn text<'a>(head: &str, mut cursor: Cursor<'a>) -> Result<Line<'a>, Flaw> {
    let mut words = head.split_ascii_whitespace().rev();
    let mut word = || words.next().ok_or(Flaw::Format);
    let (method, client, time) = (word()?, word()?, word()?);
    let path = cursor.quoted().ok_or(Flaw::Format)?;
    let _version = cursor.word();
    let status = cursor.word().parse().map_err(|_| Flaw::Format)?;
    let bytes = cursor.word().strip_suffix('B').and_then(|number| number.parse().ok());
    let bytes = bytes.ok_or(Flaw::Format)?;
    let _duration = cursor.word();
    let mut extras = Extras::default();
    while let Some((name, value)) = cursor.pair() {
        match name {
            "route" => extras.route = Some(value.into()),
            "grpc_status" => extras.grpc_status = value.parse().ok(),
            _ => {}
        }
    }
    Ok(Line {
        time: rfc3339_time(time).ok_or(Flaw::Time)?,
        client: address(client).ok_or(Flaw::Client)?,
        method: method_of(method)?,
        uri: uri_of(&unescape(path))?,
        status,
        bytes,
        extras,
    })
}

#[derive(Deserialize)]
struct Object<'a> {
    #[serde(borrow)]
    time: Text<'a>,
    client: Option<Text<'a>>,
    peer: Option<Text<'a>>,
    method: Text<'a>,
    path: Text<'a>,
    status: u16,
    #[serde(default)]
    bytes: u64,
    host: Option<Text<'a>>,
    route: Option<Text<'a>>,
    grpc_status: Option<u8>,
}

/// serde borrows a `Cow` only where it is a field by itself, and not inside an `Option`.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

fn json(line: &str) -> Result<Line<'_>, Flaw> {
    let object: Object<'_> = serde_json::from_str(line).map_err(|_| Flaw::Format)?;
    let client = object.client.or(object.peer).and_then(|client| address(&client.0));
    Ok(Line {
        time: rfc3339_time(&object.time.0).ok_or(Flaw::Time)?,
        client: client.ok_or(Flaw::Client)?,
        method: method_of(&object.method.0)?,
        uri: uri_of(object.path.0.as_bytes())?,
        status: StatusCode::from_u16(object.status).map_err(|_| Flaw::Format)?,
        bytes: object.bytes,
        extras: Extras {
            host: object.host.map(|host| host.0),
            route: object.route.map(|route| route.0),
            grpc_status: object.grpc_status,
            ..Extras::default()
        },
    })
}

/// The rest of a line, from which fields are taken in turn.
struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    fn word(&mut self) -> &'a str {
        let text = self.0.trim_ascii_start();
        let end = text.bytes().position(|byte| byte.is_ascii_whitespace()).unwrap_or(text.len());
        self.0 = &text[end..];
        &text[..end]
    }

    /// The text between quotes, with its escapes left in.
    fn quoted(&mut self) -> Option<&'a str> {
        let text = self.0.trim_ascii_start().strip_prefix('"')?;
        let mut end = 0;
        loop {
            end += memchr::memchr2(b'"', b'\\', text.as_bytes().get(end..)?)?;
            if text.as_bytes()[end] == b'"' {
                self.0 = &text[end + 1..];
                return Some(&text[..end]);
            }
            end += 2;
        }
    }

    /// `name=word` or `name="text"`.
    fn pair(&mut self) -> Option<(&'a str, &'a str)> {
        let name;
        (name, self.0) = self.0.split_once('=')?;
        Some((name.trim_ascii(), self.quoted().unwrap_or_else(|| self.word())))
    }
}

fn address(text: &str) -> Option<IpAddr> {
    let with_port = || text.parse().ok().map(|socket: SocketAddr| socket.ip());
    text.parse().ok().or_else(with_port).map(|address: IpAddr| address.to_canonical())
}

/// Both weir and nginx write `-` for a request that they could not parse.
fn method_of(text: &str) -> Result<Method, Flaw> {
    text.parse().ok().filter(|_| text != "-").ok_or(Flaw::Request)
}

fn uri_of(target: &[u8]) -> Result<Uri, Flaw> {
    let encoded = |_| Uri::try_from(percent_encode(target, NOT_IN_A_URI).to_string());
    Uri::try_from(target).or_else(encoded).map_err(|_| Flaw::Request)
}

/// Undoes nginx's `\x22`, and the `\"` and `\\` of weir and Apache.
pub(crate) fn unescape(text: &str) -> Cow<'_, [u8]> {
    if !text.contains('\\') {
        return text.as_bytes().into();
    }
    let hex = |digits: &[u8]| u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
    let mut plain = Vec::new();
    let mut rest = text.as_bytes();
    loop {
        let (byte, length) = match *rest {
            [] => return plain.into(),
            [b'\\', byte @ (b'"' | b'\\'), ..] => (byte, 2),
            [b'\\', b'x', high, low, ..] => hex(&[high, low]).map_or((b'\\', 1), |byte| (byte, 4)),
            [byte, ..] => (byte, 1),
        };
        plain.push(byte);
        rest = &rest[length..];
    }
}

/// `01/Mar/2026:12:00:00 +0100`. It is rearranged as RFC 3339, for `humantime` to do the calendar.
fn common_log_time(text: &str) -> Option<u64> {
    const MONTHS: [&[u8; 3]; 12] = [
        b"jan", b"feb", b"mar", b"apr", b"may", b"jun", b"jul", b"aug", b"sep", b"oct", b"nov",
        b"dec",
    ];
    let (local, offset) = text.split_once(' ')?;
    let local: &[u8; 20] = local.as_bytes().try_into().ok()?;
    let month = MONTHS.iter().position(|name| name.eq_ignore_ascii_case(&local[3..6]))? as u8 + 1;
    let mut rearranged = *b"YYYY-MM-DDThh:mm:ss";
    rearranged[..4].copy_from_slice(&local[7..11]);
    rearranged[5..7].copy_from_slice(&[b'0' + month / 10, b'0' + month % 10]);
    rearranged[8..10].copy_from_slice(&local[..2]);
    rearranged[11..].copy_from_slice(&local[12..]);
    unix_time(str::from_utf8(&rearranged).ok()?, offset.trim_ascii())
}

/// `2026-03-01T11:00:00.000Z`, or the same with an offset.
fn rfc3339_time(text: &str) -> Option<u64> {
    const DATE_LENGTH: usize = "YYYY-MM-DD".len();
    let zone = text.get(DATE_LENGTH..)?.rfind(['Z', '+', '-'])?;
    let (local, offset) = text.split_at(DATE_LENGTH + zone);
    unix_time(local, offset)
}

/// `offset` is `Z`, `+0530` or `+05:30`.
fn unix_time(local: &str, offset: &str) -> Option<u64> {
    let seconds_east = match *offset.as_bytes() {
        [b'Z'] => 0,
        [sign @ (b'+' | b'-'), _, _, _, _] | [sign @ (b'+' | b'-'), _, _, b':', _, _] => {
            let number = |at: usize| offset.get(at..at + 2)?.parse::<u8>().ok().map(i64::from);
            let seconds = number(1)? * 3600 + number(offset.len() - 2)? * 60;
            if sign == b'+' { seconds } else { -seconds }
        }
        _ => return None,
    };
    let local = humantime::parse_rfc3339_weak(local).ok()?;
    let local = local.duration_since(SystemTime::UNIX_EPOCH).ok()?;
    let seconds = local.as_secs().checked_add_signed(-seconds_east)?;
    (seconds < MAX_UNIX_SECONDS).then(|| seconds * 1_000_000_000 + u64::from(local.subsec_nanos()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_format_gives_the_same_request() {
        for line in [
            r#"192.0.2.1 - - [01/Mar/2026:12:00:00 +0100] "GET /a HTTP/1.1" 404 5 "-" "curl""#,
            r#"192.0.2.1 - ann lee [01/Mar/2026:05:30:00 -0530] "GET /a HTTP/1.0" 404 5"#,
            r#"web-1  | 192.0.2.1 - - [2026-03-01T12:00:00+01:00] "GET /\x61 HTTP/2.0" 404 5"#,
            r#"2026-03-01T11:00:00.000Z ::ffff:192.0.2.1 GET "/a" HTTP/1.1 404 5B 0.3ms"#,
            r#"{"time":"2026-03-01T11:00:00.000Z","peer":"10.0.0.1","client":"192.0.2.1",
                "method":"GET","path":"/a","status":404,"bytes":5,"host":null}"#,
        ] {
            let Line { time, client, method, uri, status, bytes, .. } = parse(line).unwrap();
            assert_eq!(
                format!("{time} {client} {method} {uri} {} {bytes}", status.as_u16()),
                "1772362800000000000 192.0.2.1 GET /a 404 5",
                "{line}"
            );
        }
    }

    #[test]
    fn quoted_text_cannot_pass_for_another_field() {
        let line = r#"2026-03-01T11:00:00Z ::1 GET "/\" route=\"a" HTTP/1.1 200 5B 1ms route="b""#;
        assert_eq!(parse(line).unwrap().extras.route.unwrap(), "b");
    }

    #[test]
    fn a_flaw_is_named() {
        for (line, flaw) in [
            (r#"::1 - - [01/Mar/2026:12:00:00 +0100] "GET /a HTT"#, Flaw::Format),
            (r#"::1 - - [31/Feb/2026:12:00:00 +0100] "GET / HTTP/1.1" 200 5"#, Flaw::Time),
            (r#"unix: - - [01/Mar/2026:12:00:00 +0100] "GET / HTTP/1.1" 200 5"#, Flaw::Client),
            (r#"::1 - - [01/Mar/2026:12:00:00 +0100] "\x16\x03\x01" 400 5"#, Flaw::Request),
            (r#"2026-03-01T11:00:00.000Z ::1 - "/" HTTP/1.1 400 0B 0.0ms"#, Flaw::Request),
        ] {
            assert_eq!(parse(line).unwrap_err(), flaw, "{line}");
        }
    }
}
