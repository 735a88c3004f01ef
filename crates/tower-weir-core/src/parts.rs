//! Showing a response's head to a user's closure, which takes `Parts`.

use std::mem::swap;

use http::Response;
use http::response::Parts;

/// Lends the head of `response` to `read`.
///
/// Layers otherwise read a response in place, as taking it apart would copy it twice.
#[doc(hidden)]
#[inline(never)]
pub fn with_parts<B, T>(response: &mut Response<B>, read: impl FnOnce(&Parts) -> T) -> T {
    let (mut parts, ()) = Response::new(()).into_parts();
    parts.status = response.status();
    parts.version = response.version();
    let mut swap_maps = |parts: &mut Parts| {
        swap(&mut parts.headers, response.headers_mut());
        swap(&mut parts.extensions, response.extensions_mut());
    };
    swap_maps(&mut parts);
    let output = read(&parts);
    swap_maps(&mut parts);
    output
}
