//! The settings of a [`Jwt`].

use std::fmt;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use arc_swap::ArcSwap;
use tower_weir_core::table::check_max_keys;
use tower_weir_core::{BuildError, Clock};

use crate::Jwt;
use crate::fetch::Origin;
use crate::jwt::{Inner, Verifier};
use crate::key_set::KeySet;
use crate::refresh::{Followed, ParseKeys, Refresher};
use crate::token::Expected;

const DEFAULT_MAX_TOKENS: usize = 100_000;
/// RFC 7518, section 3.2, asks for a secret as long as the hash.
const MIN_SECRET_LENGTH: usize = 32;

pub(crate) enum KeySource {
    Secret(Vec<u8>),
    Pem(Vec<u8>),
    PemFile(PathBuf),
    JwksFile(PathBuf),
    JwksUrl(String),
}

/// Settings for a [`Jwt`].
#[must_use]
pub struct JwtBuilder {
    source: KeySource,
    expected: Expected,
    max_tokens: usize,
    clock: Clock,
}

impl JwtBuilder {
    pub(crate) fn new(source: KeySource) -> Self {
        let expected = Expected::default();
        Self { source, expected, max_tokens: DEFAULT_MAX_TOKENS, clock: Clock::default() }
    }

    /// Takes only tokens whose `iss` is this, or another that was added.
    pub fn issuer(mut self, issuer: impl Into<String>) -> Self {
        self.expected.issuers.push(issuer.into());
        self
    }

    /// Takes only tokens whose `aud` has this, or another that was added.
    pub fn audience(mut self, audience: impl Into<String>) -> Self {
        self.expected.audiences.push(audience.into());
        self
    }

    /// The most verified tokens to remember, 100,000 by default. Each takes its own length and
    /// about 250 bytes, until it expires.
    pub fn max_tokens(self, max_tokens: usize) -> Self {
        Self { max_tokens, ..self }
    }

    /// The clock by which tokens expire.
    pub fn clock(self, clock: Clock) -> Self {
        Self { clock, ..self }
    }

    /// The verifier, or the setting that cannot work.
    ///
    /// With a URL, it waits up to two seconds for the first keys. If they do not come it logs that
    /// and keeps trying, so that an outage of the issuer does not keep the app from starting.
    pub fn build(self) -> Result<Jwt, BuildError> {
        self.prepare().inspect(Jwt::start)
    }

    /// As `build`, but nothing is fetched or followed until [`Jwt::start`].
    #[doc(hidden)]
    pub fn prepare(self) -> Result<Jwt, BuildError> {
        let Self { source, expected, max_tokens, clock } = self;
        check_max_keys(max_tokens).map_err(|it| BuildError::new("max_tokens", it.problem()))?;
        let (keys, followed) =
            source.open().map_err(|problem| BuildError::new(source.setting(), problem))?;
        let verifier = Arc::new(ArcSwap::from_pointee(Verifier::new(keys, max_tokens)));
        let refresher = followed.map(|followed| {
            let verifier = verifier.clone();
            Refresher::new(followed, move |keys| {
                verifier.store(Arc::new(Verifier::new(keys, max_tokens)));
            })
        });
        Ok(Jwt(Arc::new(Inner { verifier, expected, clock, refresher })))
    }
}

impl KeySource {
    /// The key of `[jwt]` that gives it.
    fn setting(&self) -> &'static str {
        match self {
            Self::Secret(_) => "secret",
            Self::Pem(_) | Self::PemFile(_) => "public_key",
            Self::JwksFile(_) | Self::JwksUrl(_) => "jwks",
        }
    }

    /// The first keys, and what to follow for later ones.
    fn open(&self) -> Result<(KeySet, Option<Followed>), String> {
        match self {
            Self::Secret(secret) => {
                let keys = KeySet::from_secret(secret)?;
                if secret.len() < MIN_SECRET_LENGTH {
                    tracing::warn!(
                        target: "tower_weir",
                        "the JWT secret is under {MIN_SECRET_LENGTH} bytes, so it may be guessed"
                    );
                }
                Ok((keys, None))
            }
            Self::Pem(pem) => Ok((KeySet::from_pem(pem)?, None)),
            Self::PemFile(path) => open_file(path, KeySet::from_pem),
            Self::JwksFile(path) => open_file(path, KeySet::from_jwks),
            Self::JwksUrl(url) => {
                let origin = Origin::url(url)?;
                let followed = Followed { origin, parse: KeySet::from_jwks, last_read: None };
                Ok((KeySet::default(), Some(followed)))
            }
        }
    }
}

fn open_file(path: &Path, parse: ParseKeys) -> Result<(KeySet, Option<Followed>), String> {
    // The app may change its working directory later.
    let origin = Origin::File(path::absolute(path).map_err(|error| error.to_string())?);
    let in_file = |problem| format!("{}: {problem}", path.display());
    let contents = origin.read().map_err(in_file)?;
    let keys = parse(&contents).map_err(in_file)?;
    if keys.len() == 0 {
        return Err(in_file("it has no key that can verify a signature".into()));
    }
    Ok((keys, Some(Followed { origin, parse, last_read: Some(contents) })))
}

impl fmt::Debug for JwtBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JwtBuilder").field("source", &self.source.setting()).finish_non_exhaustive()
    }
}
