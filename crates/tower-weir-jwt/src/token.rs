//! Verifying one token (RFC 7519, section 7.2) and reading its claims.

use std::ops::Range;
use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jsonwebtoken::dangerous::insecure_decode_claims;
use serde_json::Value;
use tower_weir_core::Nanos;

use crate::key_set::KeySet;

/// The claims that a token must have. An empty list takes any value, or none.
#[derive(Clone, Default)]
pub(crate) struct Expected {
    pub(crate) issuers: Vec<String>,
    pub(crate) audiences: Vec<String>,
}

/// Why a token does not verify.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rejection {
    Malformed,
    WrongIssuer,
    WrongAudience,
    /// It may be signed with a key that we have yet to hear of.
    BadSignature,
}

/// Returns the Unix times at which the token is valid, which the caller checks on each use.
pub(crate) fn verify(
    token: &[u8],
    keys: &KeySet,
    expected: &Expected,
) -> Result<Range<Nanos>, Rejection> {
    let header = jsonwebtoken::decode_header(token).map_err(|_| Rejection::Malformed)?;
    let claims = claims(token).filter(Value::is_object).ok_or(Rejection::Malformed)?;
    // We know no extension that a token could mark as critical (RFC 7515, section 4.1.11).
    if header.crit.is_some() {
        return Err(Rejection::Malformed);
    }
    // The claims come first, since they cost far less to check than the signature.
    if !is_one_of(&claims["iss"], &expected.issuers) {
        return Err(Rejection::WrongIssuer);
    }
    let audiences = claims["aud"].as_array().map_or(&[][..], Vec::as_slice);
    if !audiences.iter().chain([&claims["aud"]]).any(|it| is_one_of(it, &expected.audiences)) {
        return Err(Rejection::WrongAudience);
    }
    let valid = unix_time(&claims, "nbf", 0)?..unix_time(&claims, "exp", Nanos::MAX)?;

    let dot = token.iter().rposition(|&byte| byte == b'.').ok_or(Rejection::Malformed)?;
    let signature =
        BASE64_URL_SAFE_NO_PAD.decode(&token[dot + 1..]).map_err(|_| Rejection::Malformed)?;
    keys.verifies(&header, &token[..dot], &signature)
        .then_some(valid)
        .ok_or(Rejection::BadSignature)
}

/// The text of a claim of a token that has been verified.
///
/// If no claim has exactly this name, dots lead into nested objects, as in `org.id`.
pub(crate) fn claim(token: &[u8], name: &str) -> Option<Arc<str>> {
    let claims = claims(token)?;
    let nested = || name.split('.').try_fold(&claims, |object, part| object.get(part));
    match claims.get(name).or_else(nested)? {
        Value::String(text) if !text.is_empty() => Some(text.as_str().into()),
        scalar @ (Value::Number(_) | Value::Bool(_)) => Some(scalar.to_string().into()),
        Value::String(_) | Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}

fn claims(token: &[u8]) -> Option<Value> {
    insecure_decode_claims(token).ok()
}

fn is_one_of(claim: &Value, expected: &[String]) -> bool {
    expected.is_empty() || expected.iter().any(|value| claim == value)
}

fn unix_time(claims: &Value, name: &str, default: Nanos) -> Result<Nanos, Rejection> {
    let Some(claim) = claims.get(name) else { return Ok(default) };
    // The cast saturates, so a time before 1970 or after 2554 stays on its side of now.
    claim.as_f64().map(|seconds| (seconds * 1e9) as Nanos).ok_or(Rejection::Malformed)
}
