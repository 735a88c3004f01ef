//! The `X-Request-Id` that ties the access log to the upstream's logs and the client's.

use http::{HeaderMap, HeaderName, HeaderValue};

pub(crate) static X_REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

const MAX_LEN: usize = 200;

/// The request's id. If it has none, or one that is not fit for a log, it is given a new one.
#[inline]
pub(crate) fn ensure(headers: &mut HeaderMap) -> HeaderValue {
    let is_fit = |id: &&HeaderValue| (1..=MAX_LEN).contains(&id.len()) && id.to_str().is_ok();
    if let Some(id) = headers.get(&X_REQUEST_ID).filter(is_fit) {
        return id.clone();
    }
    let id = random();
    headers.insert(&X_REQUEST_ID, id.clone());
    id
}

/// 32 hexadecimal digits, as nginx's `$request_id` has. It is no secret.
fn random() -> HeaderValue {
    let bits = fastrand::u128(..);
    let digits: [u8; 32] =
        std::array::from_fn(|place| b"0123456789abcdef"[(bits >> (4 * place)) as usize & 0xf]);
    HeaderValue::from_bytes(&digits).expect("hexadecimal digits are a valid value")
}
