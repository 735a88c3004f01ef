//! The text of a request's URL, decoded.

use std::borrow::Cow;

use http::request::Parts;
use percent_encoding::percent_decode_str;

pub(crate) fn percent_decoded(text: &str) -> Cow<'_, str> {
    percent_decode_str(text).decode_utf8_lossy()
}

pub(crate) fn pairs(request: &Parts) -> form_urlencoded::Parse<'_> {
    form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes())
}

pub(crate) fn values<'a>(request: &'a Parts, name: &str) -> impl Iterator<Item = Cow<'a, str>> {
    pairs(request).filter(move |(key, _)| key == name).map(|(_, value)| value)
}
