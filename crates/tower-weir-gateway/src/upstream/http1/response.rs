//! Parsing a response: its head, and its body by the framing that the head gives (RFC 9112).
//!
//! This file does no I/O and imports nothing of ours, so that a fuzz target can include it.

use std::mem::MaybeUninit;

use bytes::{Buf, Bytes};
use http::header::{CONNECTION, CONTENT_LENGTH, InvalidHeaderValue, TRANSFER_ENCODING};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode};
use http_body::Frame;
use httparse::{ParserConfig, Status};
use hyper::ext::ReasonPhrase;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The limit on a response's head, and on its trailers.
pub(crate) const MAX_HEAD: usize = 64 << 10;
const MAX_FIELDS: usize = 256;

pub(super) struct Head {
    pub(super) response: Response<()>,
    pub(super) framing: Framing,
    pub(super) keep_alive: bool,
}

impl Head {
    /// Takes the final head off the front of `unread` if all of it is there, and any informational
    /// heads before it.
    pub(super) fn take_final(
        unread: &mut Bytes,
        request: &Parts,
    ) -> Result<Option<Self>, BoxError> {
        while let Some(head) = Self::take(unread, request)? {
            if !matches!(head.response.status().as_u16(), 100 | 102..200) {
                return Ok(Some(head));
            }
        }
        Ok(None)
    }

    fn take(unread: &mut Bytes, request: &Parts) -> Result<Option<Self>, BoxError> {
        if unread.is_empty() {
            return Ok(None);
        }
        let mut fields = [MaybeUninit::uninit(); MAX_FIELDS];
        let mut parsed = httparse::Response::new(&mut []);
        // Browsers get past these flaws, so they must not become a 502 (RFC 9112, sections 5.1, 5.2).
        let status = ParserConfig::default()
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .ignore_invalid_headers_in_responses(true)
            .parse_response_with_uninit_headers(&mut parsed, unread, &mut fields)?;
        match status {
            Status::Complete(length) if length <= MAX_HEAD => {
                let head = Self::new(&parsed, unread, request)?;
                unread.advance(length);
                Ok(Some(head))
            }
            Status::Partial if unread.len() < MAX_HEAD => Ok(None),
            _ => Err("its head is over 64 KiB".into()),
        }
    }

    fn new(
        parsed: &httparse::Response<'_, '_>,
        source: &Bytes,
        request: &Parts,
    ) -> Result<Self, BoxError> {
        // hyper reads the client's next request into this map, and that is likely to be as large.
        let mut headers = HeaderMap::with_capacity(parsed.headers.len().max(request.headers.len()));
        let mut length = None;
        let mut is_chunked = false;
        let mut asks_to_keep = parsed.version == Some(1);
        let mut closes = false;
        for field in &*parsed.headers {
            let name = HeaderName::from_bytes(field.name.as_bytes())?;
            match name {
                CONTENT_LENGTH => {
                    for item in field.value.split(|&byte| byte == b',') {
                        let stated =
                            parse_length(item.trim_ascii()).ok_or("its length is no number")?;
                        if length.replace(stated).is_some_and(|earlier| earlier != stated) {
                            return Err("two lengths".into());
                        }
                        headers.insert(CONTENT_LENGTH, field_value(source, item.trim_ascii())?);
                    }
                    continue;
                }
                TRANSFER_ENCODING if field.value.eq_ignore_ascii_case(b"identity") => continue,
                TRANSFER_ENCODING => {
                    if is_chunked || !field.value.eq_ignore_ascii_case(b"chunked") {
                        return Err("its transfer coding is not `chunked`".into());
                    }
                    is_chunked = true;
                    continue;
                }
                CONNECTION if field.value.eq_ignore_ascii_case(b"keep-alive") => {
                    asks_to_keep = true;
                    continue;
                }
                CONNECTION => {
                    let mut options = field.value.split(|&byte| byte == b',');
                    closes |= options.any(|it| it.trim_ascii().eq_ignore_ascii_case(b"close"));
                }
                _ => {}
            }
            headers.append(name, field_value(source, field.value)?);
        }
        // Such framing is faulty, so nothing after it can be trusted (RFC 9112, section 6.1).
        if is_chunked && (length.is_some() || parsed.version == Some(0)) {
            headers.remove(CONTENT_LENGTH);
            closes = true;
        }

        let status = StatusCode::from_u16(parsed.code.unwrap_or_default())?;
        let framing = match (status.as_u16(), length) {
            _ if request.method == Method::HEAD => Framing::Length(0),
            (100..200 | 204 | 304, _) => Framing::Length(0),
            _ if is_chunked => Framing::ChunkSize,
            (_, Some(length)) => Framing::Length(length),
            (_, None) => Framing::UntilClose,
        };
        let keep_alive = asks_to_keep && !closes && framing != Framing::UntilClose;
        let mut response = Response::new(());
        *response.status_mut() = status;
        *response.headers_mut() = headers;
        if let Some(reason) = parsed.reason.filter(|reason| !reason.is_empty())
            && Some(reason) != status.canonical_reason()
            && let Ok(reason) = ReasonPhrase::try_from(reason.as_bytes())
        {
            response.extensions_mut().insert(reason);
        }
        Ok(Self { response, framing, keep_alive })
    }
}

/// A value that shares the buffer that it was read into, unless it spans lines and has to be joined.
#[inline]
fn field_value(source: &Bytes, value: &[u8]) -> Result<HeaderValue, InvalidHeaderValue> {
    HeaderValue::from_maybe_shared(source.slice_ref(value)).or_else(|_| {
        let lines: Vec<_> = value.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).collect();
        lines.join(&b' ').try_into()
    })
}

/// Digits and nothing else, unlike `str::parse`.
pub(super) fn parse_length(text: &[u8]) -> Option<u64> {
    let add_digit = |sum: u64, digit: &u8| {
        sum.checked_mul(10)?.checked_add(char::from(*digit).to_digit(10)?.into())
    };
    text.iter().try_fold(0, add_digit).filter(|&length| !text.is_empty() && length < 1 << 62)
}

/// The state of the body decoder: what comes next on the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Framing {
    /// This many more bytes. `Length(0)` is the end of any body.
    Length(u64),
    UntilClose,
    ChunkSize,
    Chunk(u64),
    Trailers,
}

impl Framing {
    pub(super) const END: Self = Self::Length(0);

    /// Takes the next frame off `unread`. `None` is the end of the body, or a need for more bytes.
    pub(super) fn decode(&mut self, unread: &mut Bytes) -> Result<Option<Frame<Bytes>>, BoxError> {
        while !unread.is_empty() {
            match self {
                Self::Length(0) => break,
                Self::Chunk(0) => match unread[..] {
                    [b'\r'] => break,
                    [b'\r', b'\n', ..] => {
                        unread.advance(2);
                        *self = Self::ChunkSize;
                    }
                    _ => return Err("a chunk is longer than its size".into()),
                },
                Self::Length(left) | Self::Chunk(left) => {
                    let data = unread.split_to((*left).min(unread.len() as u64) as usize);
                    *left -= data.len() as u64;
                    return Ok(Some(Frame::data(data)));
                }
                Self::UntilClose => return Ok(Some(Frame::data(std::mem::take(unread)))),
                Self::ChunkSize => {
                    let line = httparse::parse_chunk_size(unread).ok();
                    let line = line.filter(|_| unread[0].is_ascii_hexdigit());
                    let Status::Complete((used, size)) = line.ok_or("a bad chunk size")? else {
                        break;
                    };
                    take_lines(unread, used)?;
                    *self = if size == 0 { Self::Trailers } else { Self::Chunk(size) };
                }
                Self::Trailers => {
                    let Some(trailers) = take_trailers(unread)? else { break };
                    *self = Self::END;
                    return Ok((!trailers.is_empty()).then(|| Frame::trailers(trailers)));
                }
            }
        }
        if *self != Self::END && unread.len() > MAX_HEAD {
            return Err("a chunk's size line or the trailers are over 64 KiB".into());
        }
        Ok(None)
    }
}

fn take_trailers(unread: &mut Bytes) -> Result<Option<HeaderMap>, BoxError> {
    let room = if unread.starts_with(b"\r\n") { 0 } else { MAX_FIELDS };
    let mut fields = vec![httparse::EMPTY_HEADER; room];
    let Status::Complete((used, fields)) = httparse::parse_headers(unread, &mut fields)? else {
        return Ok(None);
    };
    let mut trailers = HeaderMap::new();
    for field in fields {
        trailers.append(field.name.parse::<HeaderName>()?, HeaderValue::from_bytes(field.value)?);
    }
    take_lines(unread, used)?;
    Ok(Some(trailers))
}

/// Drops `length` bytes of chunked framing. Parsers disagree on whether a bare LF ends a line there,
/// and so on where the response ends, so it is an error.
fn take_lines(unread: &mut Bytes, length: usize) -> Result<(), BoxError> {
    let taken = unread.split_to(length);
    let is_sound = taken.split_inclusive(|&byte| byte == b'\n').all(|line| line.ends_with(b"\r\n"));
    if is_sound { Ok(()) } else { Err("a line in its chunks ends in a bare LF".into()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The data and the trailers of a chunked body that arrives in pieces of this size.
    fn decode(wire: &[u8], piece: usize) -> Result<(Vec<u8>, HeaderMap, Framing), BoxError> {
        let (mut framing, mut unread) = (Framing::ChunkSize, Bytes::new());
        let (mut data, mut trailers) = (Vec::new(), HeaderMap::new());
        for piece in wire.chunks(piece) {
            unread = [&unread, piece].concat().into();
            while let Some(frame) = framing.decode(&mut unread)? {
                data.extend(frame.data_ref().into_iter().flatten());
                trailers.extend(frame.into_trailers().unwrap_or_default());
            }
        }
        Ok((data, trailers, framing))
    }

    #[test]
    fn chunks_decode_wherever_the_reads_fall() {
        let wire = b"5;note=x\r\nhello\r\nB\r\n, \r\n0\r\nweir\r\n0\r\nX-Sum: 7\r\n\r\n";
        for piece in 1..=wire.len() {
            let (data, trailers, framing) = decode(wire, piece).unwrap();
            assert_eq!((&data[..], framing), (&b"hello, \r\n0\r\nweir"[..], Framing::END));
            assert_eq!(trailers["x-sum"], "7");
        }
    }

    #[test]
    fn bad_chunks_are_errors() {
        let endless = format!("1;{}", "x".repeat(2 * MAX_HEAD));
        for wire in ["\r\n\r\n", "-1\r\n", "2\r\nabc\r\n", "11111111111111111\r\n", &endless] {
            assert!(decode(wire.as_bytes(), 4096).is_err(), "{wire:.20}");
        }
    }
}
