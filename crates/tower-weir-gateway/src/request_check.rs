//! What a request must satisfy before it is routed (RFC 9112, sections 3.2 and 6.1).

use http::header::{HOST, TRANSFER_ENCODING};
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode, Version};

use crate::problem::Problem;

/// Checks the request, and leaves the name that it asks for in `Host`, however it was sent.
#[inline]
pub(crate) fn check(request: &mut Parts) -> Result<(), Problem> {
    let bad = |detail| Err(Problem(StatusCode::BAD_REQUEST, detail));
    if request.method == Method::CONNECT {
        return Err(Problem(StatusCode::NOT_IMPLEMENTED, "this is not a forward proxy"));
    }
    // Only HTTP/2 gets this far with so many, and a `HeaderMap` that is full panics.
    if request.headers.len() > 1000 {
        return Err(Problem(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, "over 1000 headers"));
    }
    let mut hosts = 0;
    let mut is_chunked = false;
    for (name, value) in &request.headers {
        match *name {
            HOST if !is_host(value.as_bytes()) => return bad("the Host header is not a host"),
            HOST => hosts += 1,
            TRANSFER_ENCODING
                if is_chunked || !value.as_bytes().eq_ignore_ascii_case(b"chunked") =>
            {
                return Err(Problem(
                    StatusCode::NOT_IMPLEMENTED,
                    "only chunked transfer coding works",
                ));
            }
            TRANSFER_ENCODING => is_chunked = true,
            _ => {}
        }
    }
    match (hosts, request.uri.authority()) {
        (2.., _) => bad("the Host header is repeated"),
        (0, _) if request.version == Version::HTTP_11 && request.uri.host().is_none() => {
            bad("the Host header is missing")
        }
        (_, None) if request.uri.path().starts_with('/') || request.method == Method::OPTIONS => {
            Ok(())
        }
        (_, Some(authority)) if request.uri.scheme().is_some() => {
            let host = HeaderValue::from_str(authority.as_str()).ok();
            let Some(host) = host.filter(|host| is_host(host.as_bytes())) else {
                return bad("the authority is not a host");
            };
            request.headers.insert(HOST, host);
            Ok(())
        }
        _ => bad("the target is not a path"),
    }
}

/// A name or an address, and perhaps a port.
fn is_host(text: &[u8]) -> bool {
    let span =
        |text: &[u8], allowed: fn(&u8) -> bool| text.iter().take_while(|b| allowed(b)).count();
    let length = match text {
        [b'[', rest @ ..] => {
            match span(rest, |b| b.is_ascii_hexdigit() || matches!(b, b':' | b'.')) {
                inside @ 2..=39 if rest.get(inside) == Some(&b']') => inside + 2,
                _ => 0,
            }
        }
        _ => span(text, |b| b.is_ascii_alphanumeric() || matches!(b, b'-' | b'.' | b'_' | b'~')),
    };
    (1..=255).contains(&length)
        && match &text[length..] {
            [] => true,
            [b':', port @ ..] => port.len() <= 5 && port.iter().all(u8::is_ascii_digit),
            _ => false,
        }
}
