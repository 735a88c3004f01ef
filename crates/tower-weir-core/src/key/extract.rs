//! Finding a key's text in a request.

use http::{HeaderName, HeaderValue};

use crate::{RequestHead, grpc};

pub(super) fn header<'a>(request: &RequestHead<'a>, name: &HeaderName) -> Option<&'a [u8]> {
    let lines = request.headers.get_all(name).iter().map(HeaderValue::as_bytes);
    agreed(lines.map(<[u8]>::trim_ascii)).filter(|value| !value.is_empty())
}

/// The value, unless it is given more than once with different values.
pub(super) fn agreed<T: PartialEq>(mut values: impl Iterator<Item = T>) -> Option<T> {
    let first = values.next()?;
    values.all(|other| other == first).then_some(first)
}

pub(super) fn unquote(text: &[u8]) -> &[u8] {
    text.strip_prefix(b"\"").and_then(|text| text.strip_suffix(b"\"")).unwrap_or(text)
}

/// Any caller can claim gRPC's content type, so the path must also end as `/shop.Stock/Check` does.
/// Otherwise `/users/1` and `/users/2` could be made to count as two routes.
#[inline]
pub(super) fn grpc_method<'a>(request: &RequestHead<'a>) -> Option<&'a str> {
    grpc::flavor(request.headers)?;
    let path = request.uri.path();
    let method = path.bytes().rposition(|byte| byte == b'/')?;
    let is_name = path.as_bytes().get(method + 1).is_some_and(u8::is_ascii_alphabetic);
    (is_name && ends_in_service(&path[..method])).then_some(path)
}

/// A service's name has a package before it, or a capital.
#[inline]
fn ends_in_service(path: &str) -> bool {
    let mut name = path.bytes().rev().take_while(|&byte| byte != b'/');
    name.any(|byte| byte == b'.' || byte.is_ascii_uppercase())
}

/// The axum route that matched the request, or the method of a gRPC call.
#[inline]
pub fn endpoint_of<'a>(request: impl Into<RequestHead<'a>>) -> Option<&'a str> {
    let request = &request.into();
    #[cfg(feature = "axum")]
    if let Some(route) = request.extensions.get::<axum::extract::MatchedPath>() {
        let route = route.as_str();
        // tonic mounts each service, with all its methods, as one route: `/shop.Stock/{*rest}`.
        return if route.strip_suffix("/{*rest}").is_some_and(ends_in_service) {
            grpc_method(request).or(Some(route))
        } else {
            Some(route)
        };
    }
    request.extensions.get::<RouteName>().map(|name| &*name.0).or_else(|| grpc_method(request))
}

/// The route that a router has chosen for a request.
#[derive(Clone, Copy, Debug)]
pub enum MatchedRoute<'a> {
    /// One kind of request, such as `/users/{id}`.
    Endpoint(&'a str),
    /// Many kinds, such as `/files/{*path}` or a gateway's route to a whole upstream.
    Subtree(&'a str),
}

/// The axum route that matched the request, or else its [`RouteName`].
#[inline]
pub fn matched_route<'a>(request: &RequestHead<'a>) -> Option<MatchedRoute<'a>> {
    #[cfg(feature = "axum")]
    if let Some(route) = request.extensions.get::<axum::extract::MatchedPath>() {
        let route = route.as_str();
        let has_wildcard = route.as_bytes().contains(&b'*');
        return Some(if has_wildcard {
            MatchedRoute::Subtree(route)
        } else {
            MatchedRoute::Endpoint(route)
        });
    }
    request.extensions.get::<RouteName>().map(|name| MatchedRoute::Subtree(&name.0))
}

/// A request extension that names the route, for routers other than axum's.
#[derive(Clone, Debug)]
pub struct RouteName(pub std::sync::Arc<str>);
