//! A log's bytes, turned into requests in the order of their times.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read};
use std::net::IpAddr;
use std::sync::Arc;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use http::{HeaderName, HeaderValue, Method, StatusCode, Uri, header};
use serde::Serialize;

use super::fields::Fields;
use super::line::{self, Flaw, Line};

const MAX_LINE: u64 = 1 << 20;
const BUFFER_SIZE: usize = 256 << 10;
/// A line finds its place if it comes at most this many lines late. Servers write a line when its
/// request ends, so a slow request's is always a little late.
const REORDER_WINDOW: usize = 100_000;
const MAX_EXAMPLES: usize = 5;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// A logged request, with its Unix time in nanoseconds. It is boxed to make sorting cheap.
pub(super) type Timed = (u64, Box<Logged>);

pub(super) struct Logged {
    pub(super) line: u64,
    pub(super) client: IpAddr,
    pub(super) method: Method,
    pub(super) uri: Uri,
    pub(super) headers: Vec<(HeaderName, HeaderValue)>,
    pub(super) route: Option<Arc<str>>,
    pub(super) status: StatusCode,
    pub(super) grpc_status: Option<u8>,
    pub(super) bytes: u64,
    /// What the line records. A header that is here but not in `headers` was not sent.
    pub(super) known: Fields,
}

/// The lines that have one flaw. They are given by number, as their text may hold secrets.
#[derive(Serialize)]
pub(super) struct Skipped {
    pub(super) reason: &'static str,
    pub(super) count: u64,
    pub(super) first_lines: Vec<u64>,
}

#[derive(Default)]
pub(super) struct Flaws(pub(super) BTreeMap<Flaw, Skipped>);

impl Flaws {
    fn add(&mut self, flaw: Flaw, line: u64) {
        let none = || Skipped { reason: flaw.describe(), count: 0, first_lines: Vec::new() };
        let skipped = self.0.entry(flaw).or_insert_with(none);
        skipped.count += 1;
        if skipped.first_lines.len() < MAX_EXAMPLES {
            skipped.first_lines.push(line);
        }
    }
}

/// Hands the log's requests to `deliver` in batches, oldest first, for as long as it returns `true`.
/// `progress` is told the number of lines so far.
pub(super) fn read(
    input: impl Read,
    wanted: Fields,
    mut deliver: impl FnMut(Vec<Timed>) -> bool,
    mut progress: impl FnMut(u64),
) -> io::Result<Flaws> {
    let mut input = decoded(input)?;
    let mut flaws = Flaws::default();
    let mut pending = Vec::new();
    let mut delivered_until = 0;
    let mut bytes = Vec::new();
    for number in 1.. {
        bytes.clear();
        let length = input.by_ref().take(MAX_LINE).read_until(b'\n', &mut bytes)?;
        if length == 0 {
            break;
        }
        progress(number);
        if length as u64 == MAX_LINE && !bytes.ends_with(b"\n") {
            input.skip_until(b'\n')?;
            flaws.add(Flaw::TooLong, number);
            continue;
        }
        // The lossy conversion is much the slower, even for valid text.
        let text =
            str::from_utf8(&bytes).map_or_else(|_| String::from_utf8_lossy(&bytes), Into::into);
        // Files that were joined have byte order marks inside, and truncated ones have zeros.
        let lines = text.split('\r').map(|line| line.trim_start_matches(['\u{feff}', '\0']).trim());
        for line in lines.filter(|line| !line.is_empty()) {
            match line::parse(line) {
                Ok(line) if line.time < delivered_until => flaws.add(Flaw::Late, number),
                Ok(line) => pending.push((line.time, Box::new(Logged::new(line, number, wanted)))),
                Err(flaw) => flaws.add(flaw, number),
            }
        }
        if pending.len() >= 2 * REORDER_WINDOW {
            pending.sort_by_key(|&(time, _)| time);
            let oldest: Vec<_> = pending.drain(..REORDER_WINDOW).collect();
            delivered_until = oldest[REORDER_WINDOW - 1].0;
            if !deliver(oldest) {
                return Ok(flaws);
            }
        }
    }
    pending.sort_by_key(|&(time, _)| time);
    deliver(pending);
    Ok(flaws)
}

/// Undoes gzip, and the UTF-16 that PowerShell's `>` writes.
fn decoded<'a>(input: impl Read + 'a) -> io::Result<impl BufRead + 'a> {
    let mut input = BufReader::with_capacity(BUFFER_SIZE, input);
    let plain: Box<dyn Read + 'a> = if input.fill_buf()?.starts_with(&GZIP_MAGIC) {
        Box::new(MultiGzDecoder::new(input))
    } else {
        Box::new(input)
    };
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).build(plain);
    Ok(BufReader::with_capacity(BUFFER_SIZE, text))
}

impl Logged {
    fn new(line: Line<'_>, number: u64, wanted: Fields) -> Self {
        const X_FORWARDED_FOR: &str = "x-forwarded-for";
        let Line { time: _, client, method, uri, status, bytes, extras } = line;
        let mut known = if extras.has_query { Fields::QUERY } else { Fields::default() };
        let mut headers = Vec::new();
        let mut add = |field, name: fn() -> HeaderName, value: Option<&str>| {
            let Some(value) = value.filter(|_| wanted.contains(field)) else { return };
            known = known | field;
            if value != "-" {
                let value = HeaderValue::from_bytes(&line::unescape(value));
                headers.extend(value.map(|value| (name(), value)));
            }
        };
        add(Fields::HOST, || header::HOST, extras.host.as_deref());
        add(Fields::REFERER, || header::REFERER, extras.referer);
        add(Fields::USER_AGENT, || header::USER_AGENT, extras.user_agent);
        add(
            Fields::FORWARDED_FOR,
            || HeaderName::from_static(X_FORWARDED_FOR),
            extras.forwarded_for,
        );
        let route = extras.route.filter(|_| wanted.contains(Fields::ROUTE)).map(Arc::from);
        if route.is_some() {
            known = known | Fields::ROUTE;
        }
        let grpc_status = extras.grpc_status;
        Self {
            line: number,
            client,
            method,
            uri,
            headers,
            route,
            status,
            grpc_status,
            bytes,
            known,
        }
    }
}
