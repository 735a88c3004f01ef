//! Reading a response's head, and from it how its body is framed (RFC 9112, section 6.3).

use std::mem::MaybeUninit;

use axum::BoxError;
use bytes::{Buf, Bytes};
use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode};
use httparse::{ParserConfig, Status};

use super::download::Framing;
use crate::proxy::tokens;
use crate::upstream::LARGEST_HEAD;

pub(super) const MOST_FIELDS: usize = 256;

pub(super) struct Head {
    pub(super) response: Response<()>,
    pub(super) framing: Framing,
    pub(super) keep_alive: bool,
}

impl Head {
    /// Takes a head off the front of `unread`, if all of it is there.
    pub(super) fn take(unread: &mut Bytes, request: &Parts) -> Result<Option<Self>, BoxError> {
        if unread.is_empty() {
            return Ok(None);
        }
        let mut fields = [MaybeUninit::uninit(); MOST_FIELDS];
        let mut parsed = httparse::Response::new(&mut []);
        // A proxy must drop such spaces, not refuse them (RFC 9112, section 5.1).
        let status = ParserConfig::default()
            .allow_spaces_after_header_name_in_responses(true)
            .parse_response_with_uninit_headers(&mut parsed, unread, &mut fields)?;
        match status {
            Status::Complete(length) if length <= LARGEST_HEAD => {
                let head = Self::new(&parsed, unread, request)?;
                unread.advance(length);
                Ok(Some(head))
            }
            Status::Partial if unread.len() < LARGEST_HEAD => Ok(None),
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
        let (mut length, mut is_chunked) = (None, false);
        let (mut asks_to_keep, mut closes) = (parsed.version == Some(1), false);
        for field in &*parsed.headers {
            let name = HeaderName::from_bytes(field.name.as_bytes())?;
            match name {
                CONTENT_LENGTH => {
                    let stated = parse_length(field.value).ok_or("its length is no number")?;
                    match length.replace(stated) {
                        Some(earlier) if earlier != stated => return Err("two lengths".into()),
                        Some(_) => continue,
                        None => {}
                    }
                }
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
                    closes |= tokens(field.value).any(|t| t.eq_ignore_ascii_case(b"close"));
                }
                _ => {}
            }
            headers.append(name, HeaderValue::from_maybe_shared(source.slice_ref(field.value))?);
        }
        if is_chunked && length.is_some() {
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
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        Ok(Self { response, framing, keep_alive })
    }
}

/// Digits and nothing else, unlike `str::parse`.
pub(super) fn parse_length(text: &[u8]) -> Option<u64> {
    let add_digit = |sum: u64, digit: &u8| {
        sum.checked_mul(10)?.checked_add(char::from(*digit).to_digit(10)?.into())
    };
    text.iter().try_fold(0, add_digit).filter(|&length| !text.is_empty() && length < 1 << 62)
}
