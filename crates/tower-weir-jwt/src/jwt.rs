//! From a request to a claim of its bearer token.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use arc_swap::ArcSwap;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use http::request::Parts;
use tower_weir_core::Clock;
use tower_weir_core::key::{self, Key};

use crate::JwtBuilder;
use crate::builder::KeySource;
use crate::cache::{Lookup, TokenCache};
use crate::key_set::KeySet;
use crate::refresh::Refresher;
use crate::token::{self, Expected, Rejection};

/// Longer tokens are not read. Servers commonly allow a header line half of this.
const MAX_TOKEN_LENGTH: usize = 16 << 10;
const MAX_REJECTED_TOKENS: usize = 1_024;

/// Verifies the JSON Web Token in `Authorization: Bearer`, and makes keys of its claims.
///
/// A request whose token is absent, expired or does not verify lacks the key. It is not refused
/// for that: authentication stays the app's job. Clones share their keys and their cache.
///
/// ```
/// # use tower_weir_core::key;
/// # use tower_weir_jwt::Jwt;
/// let jwt = Jwt::secret("at least thirty-two bytes, kept out of the code")
///     .issuer("https://login.example.com")
///     .audience("shop")
///     .build()?;
/// let user_or_address = jwt.claim("sub").or(key::client_ip());
/// # Ok::<(), tower_weir_core::BuildError>(())
/// ```
#[derive(Clone)]
pub struct Jwt(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    /// Shared with the thread that refreshes the keys.
    pub(crate) verifier: Arc<ArcSwap<Verifier>>,
    pub(crate) expected: Expected,
    pub(crate) clock: Clock,
    pub(crate) refresher: Option<Refresher>,
}

/// A key set and the verdicts reached with it. New keys replace the whole, so that no token
/// outlives the key that signed it.
pub(crate) struct Verifier {
    keys: KeySet,
    verified: TokenCache,
    /// Apart from `verified`, so that made-up tokens cannot push real ones out.
    rejected: TokenCache,
}

impl Verifier {
    pub(crate) fn new(keys: KeySet, max_tokens: usize) -> Self {
        let verified = TokenCache::new(max_tokens);
        Self { keys, verified, rejected: TokenCache::new(MAX_REJECTED_TOKENS) }
    }
}

impl Jwt {
    /// For tokens signed with a shared secret: HS256, HS384 or HS512.
    pub fn secret(secret: impl AsRef<[u8]>) -> JwtBuilder {
        JwtBuilder::new(KeySource::Secret(secret.as_ref().into()))
    }

    /// For tokens signed with the private key of this PEM public key or certificate: RS256 to
    /// RS512, PS256 to PS512, ES256, ES384 or EdDSA.
    pub fn public_key(pem: impl AsRef<[u8]>) -> JwtBuilder {
        JwtBuilder::new(KeySource::Pem(pem.as_ref().into()))
    }

    /// As [`public_key`](Self::public_key), from a file that is read again when it changes.
    pub fn public_key_file(path: impl Into<PathBuf>) -> JwtBuilder {
        JwtBuilder::new(KeySource::PemFile(path.into()))
    }

    /// For tokens signed with any key of the JWK Set in a file, which is read again when it changes.
    pub fn jwks_file(path: impl Into<PathBuf>) -> JwtBuilder {
        JwtBuilder::new(KeySource::JwksFile(path.into()))
    }

    /// For tokens signed with any key of the JWK Set at an `https` or `http` URL.
    ///
    /// The set is fetched in the background every minute, and soon after a token arrives that no
    /// known key verifies. No request waits for it. While it cannot be fetched, the last keys stay.
    pub fn jwks_url(url: impl Into<String>) -> JwtBuilder {
        JwtBuilder::new(KeySource::JwksUrl(url.into()))
    }

    /// The key that is this claim of a request's verified token, as text.
    ///
    /// If no claim has exactly this name, dots lead into nested objects, as in `org.id`. A claim
    /// that is a list or an object counts as missing.
    pub fn claim(&self, name: &str) -> Key {
        let jwt = self.clone();
        let name: Arc<str> = name.into();
        key::from_fn(move |request: &Parts| jwt.0.claim(bearer_token(&request.headers)?, &name))
    }

    /// Starts to follow the keys' file or URL, if [`JwtBuilder::prepare`] has left that undone.
    #[doc(hidden)]
    pub fn start(&self) {
        if let Some(refresher) = &self.0.refresher {
            refresher.start();
        }
    }
}

impl Inner {
    fn claim(&self, token: &[u8], name: &Arc<str>) -> Option<Arc<str>> {
        let now = self.clock.unix_start().saturating_add(self.clock.now());
        let verifier = self.verifier.load();
        let lookup = Lookup::new(token);
        if let Some(claim) = verifier.verified.claim(lookup, name, now) {
            return claim;
        }
        if verifier.rejected.claim(lookup, name, now).is_some() {
            return None;
        }
        match token::verify(token, &verifier.keys, &self.expected) {
            Ok(valid) => verifier.verified.insert(lookup, valid, name, now),
            Err(rejection) => {
                tracing::debug!(target: "tower_weir", ?rejection, "the bearer token does not verify");
                if let (Rejection::BadSignature, Some(refresher)) = (rejection, &self.refresher) {
                    refresher.hurry();
                }
                // An entry that is never valid lasts until the table's next sweep.
                verifier.rejected.insert(lookup, 0..0, name, now)
            }
        }
    }
}

/// The credentials of RFC 6750, section 2.1. Lines that differ give none, as the app might read
/// either.
fn bearer_token(headers: &HeaderMap) -> Option<&[u8]> {
    let mut lines = headers.get_all(AUTHORIZATION).iter();
    let line = lines.next()?;
    let (scheme, token) = line.as_bytes().split_at_checked("Bearer ".len())?;
    let is_readable = scheme.eq_ignore_ascii_case(b"Bearer ") && token.len() <= MAX_TOKEN_LENGTH;
    (is_readable && lines.all(|other| other == line)).then(|| token.trim_ascii())
}

impl fmt::Debug for Jwt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Jwt")
            .field("keys", &self.0.verifier.load().keys.len())
            .finish_non_exhaustive()
    }
}
