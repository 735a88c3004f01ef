//! Lets a page from any origin call the mock.

use bytes::Bytes;
use http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
    ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE,
    ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_REQUEST_METHOD, ORIGIN, VARY,
};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode};

/// The method that a preflight request asks about.
pub(crate) fn preflight_for(request: &Parts) -> Option<Method> {
    let is_preflight = request.method == Method::OPTIONS && request.headers.contains_key(ORIGIN);
    let method = is_preflight.then(|| request.headers.get(ACCESS_CONTROL_REQUEST_METHOD))??;
    Method::from_bytes(method.as_bytes()).ok()
}

/// Whether a preflight says that its request will have this header.
pub(crate) fn announces(preflight: &HeaderMap, name: &HeaderName) -> bool {
    let lines = preflight.get_all(ACCESS_CONTROL_REQUEST_HEADERS).iter();
    let mut names = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b','));
    names.any(|listed| listed.trim_ascii().eq_ignore_ascii_case(name.as_ref()))
}

pub(crate) fn preflight_answer(request: &HeaderMap) -> Response<Bytes> {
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
    // `*` would not do for a request with credentials.
    let names = response.keys().map(HeaderName::as_str).collect::<Vec<_>>().join(", ");
    if let Some(names) = HeaderValue::try_from(names).ok().filter(|names| !names.is_empty()) {
        response.insert(ACCESS_CONTROL_EXPOSE_HEADERS, names);
    }
    response.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
    response.insert(ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
    response.append(VARY, HeaderValue::from_static("origin"));
}
