//! Who may do what: the admin token, and turning away other sites' pages.

use http::header::{AUTHORIZATION, HOST, ORIGIN};
use http::{HeaderMap, StatusCode};
use parking_lot::RwLock;
use ring::hmac;
use tower_weir_core::BuildError;
use tower_weir_core::callers::Watcher;

use super::ApiError;

/// Carries the token where `Authorization` is taken, as behind an app's own login.
const TOKEN_HEADER: &str = "weir-admin-token";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    /// The monitor has no token, so nothing can be changed.
    ReadOnly,
    /// The request did not bring the token.
    Guest,
    Admin,
}

impl Access {
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::ReadOnly => "read-only",
            Self::Guest => "guest",
            Self::Admin => "admin",
        }
    }

    pub(super) fn require_admin(self) -> Result<(), ApiError> {
        match self {
            Self::Admin => Ok(()),
            Self::Guest => {
                Err(ApiError::new(StatusCode::UNAUTHORIZED, "this needs the admin token"))
            }
            Self::ReadOnly => Err(ApiError::new(
                StatusCode::FORBIDDEN,
                "this needs an admin token, and none is set: give `admin_token` in `[gateway]`, or \
                 call `Monitor::set_admin_token`",
            )),
        }
    }
}

/// The token as a key for HMAC-SHA-256, and its own tag, against which others are checked in
/// constant time.
#[derive(Default)]
pub(crate) struct AdminToken(RwLock<Option<(hmac::Key, hmac::Tag)>>);

impl AdminToken {
    pub(crate) fn set(&self, token: &str) -> Result<(), BuildError> {
        let token = token.trim();
        if token.is_empty() || !token.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
            let problem = "it is sent in a header, so it must be printable ASCII and not empty";
            return Err(BuildError::new("admin_token", problem));
        }
        let key = hmac::Key::new(hmac::HMAC_SHA256, token.as_bytes());
        let tag = hmac::sign(&key, token.as_bytes());
        *self.0.write() = Some((key, tag));
        Ok(())
    }

    pub(super) fn access(&self, headers: &HeaderMap) -> Result<Access, ApiError> {
        if is_from_another_site(headers) {
            return Err(ApiError::new(
                StatusCode::FORBIDDEN,
                "another site's page may not call this",
            ));
        }
        let Some((key, tag)) = &*self.0.read() else { return Ok(Access::ReadOnly) };
        let Some(given) = token_in(headers) else { return Ok(Access::Guest) };
        let wrong = |_| ApiError::new(StatusCode::UNAUTHORIZED, "the admin token is wrong");
        hmac::verify(key, given.trim().as_bytes(), tag.as_ref()).map_err(wrong)?;
        Ok(Access::Admin)
    }
}

impl Watcher for AdminToken {
    fn sign(&self, value: &[u8]) -> Option<u64> {
        let tag = hmac::sign(&self.0.read().as_ref()?.0, value);
        tag.as_ref().first_chunk().copied().map(u64::from_le_bytes)
    }
}

fn token_in(headers: &HeaderMap) -> Option<&str> {
    if let Some(token) = headers.get(TOKEN_HEADER) {
        return Some(token.to_str().unwrap_or_default());
    }
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token)
}

/// A browser never adds the token by itself, so this is a second defence. Browsers send
/// `Sec-Fetch-Site` only to HTTPS and loopback addresses, so `Origin` stands in elsewhere.
fn is_from_another_site(headers: &HeaderMap) -> bool {
    if let Some(site) = headers.get("sec-fetch-site") {
        return site != "same-origin" && site != "none";
    }
    headers.get(ORIGIN).is_some_and(|origin| {
        let authority = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
        authority.zip(headers.get(HOST)).is_none_or(|((_, authority), host)| host != authority)
    })
}
