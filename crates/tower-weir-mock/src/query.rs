//! A request's query, decoded.

use std::borrow::Cow;

use http::request::Parts;

pub(crate) fn pairs(request: &Parts) -> form_urlencoded::Parse<'_> {
    form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes())
}

pub(crate) fn values<'a>(request: &'a Parts, name: &str) -> impl Iterator<Item = Cow<'a, str>> {
    pairs(request).filter(move |(key, _)| key == name).map(|(_, value)| value)
}
