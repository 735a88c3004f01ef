//! Lets a page from any origin call the mock.

use bytes::Bytes;
use http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
    ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE,
    ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_REQUEST_METHOD, ORIGIN, VARY,
};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode};

/// If this is a CORS preflight, the request that it asks about. A preflight names headers without
/// their values, so those are empty.
pub(crate) fn preflighted_request(preflight: &Parts) -> Option<Parts> {
    if preflight.method != Method::OPTIONS || !preflight.headers.contains_key(ORIGIN) {
        return None;
    }
    let method = preflight.headers.get(ACCESS_CONTROL_REQUEST_METHOD)?;
    let mut request = preflight.clone();
    request.method = Method::from_bytes(method.as_bytes()).ok()?;
    let lines = preflight.headers.get_all(ACCESS_CONTROL_REQUEST_HEADERS).iter();
    let names = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b','));
    for name in names.filter_map(|name| HeaderName::from_bytes(name.trim_ascii()).ok()) {
        request.headers.try_append(name, HeaderValue::from_static("")).ok()?;
    }
    Some(request)
}

pub(crate) fn preflight_response(request: &HeaderMap) -> Response<Bytes> {
    let mut response = Response::new(Bytes::new());
    *response.status_mut() = StatusCode::NO_CONTENT;
    let headers = response.headers_mut();
    for (asked, allowed) in [
        (ACCESS_CONTROL_REQUEST_METHOD, ACCESS_CONTROL_ALLOW_METHODS),
        (ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_ALLOW_HEADERS),
    ] {
        headers.extend(request.get_all(asked).iter().map(|value| (allowed.clone(), value.clone())));
    }
    headers.insert(ACCESS_CONTROL_MAX_AGE, HeaderValue::from_static("600"));
    response
}

pub(crate) fn allow(request: &HeaderMap, response: &mut HeaderMap) {
    let Some(origin) = request.get(ORIGIN) else { return };
    // Browsers ignore `*` on a request with credentials, so the names and the origin are spelled out.
    let names = response.keys().map(HeaderName::as_str).collect::<Vec<_>>().join(", ");
    if let Some(names) = HeaderValue::try_from(names).ok().filter(|names| !names.is_empty()) {
        response.insert(ACCESS_CONTROL_EXPOSE_HEADERS, names);
    }
    // A rule may name another origin, to rehearse a refusal.
    response.entry(ACCESS_CONTROL_ALLOW_ORIGIN).or_insert_with(|| origin.clone());
    response.insert(ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
    response.append(VARY, HeaderValue::from_static("origin"));
}
