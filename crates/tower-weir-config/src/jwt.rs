//! `[jwt]`.

use std::str::FromStr;

use crate::{FilePath, OneOrMore, Secret};

table! {
    /// How bearer tokens are verified. It needs one of `secret`, `public_key` and `jwks`.
    pub struct JwtTable {
        /// The shared secret of HS256, HS384 or HS512 tokens.
        pub secret: Option<Secret>,
        /// A PEM file with an RSA, ECDSA or Ed25519 public key. It is read again when it changes.
        pub public_key: Option<FilePath>,
        /// The file or URL of a JWK Set, which is followed as its keys rotate.
        pub jwks: Option<JwksLocation>,
        /// Takes only tokens whose `iss` is this, or one of these.
        #[serde(default)]
        pub issuer: OneOrMore<String>,
        /// Takes only tokens whose `aud` has this, or one of these.
        #[serde(default)]
        pub audience: OneOrMore<String>,
        /// The most verified tokens to remember. Default: 100,000.
        pub max_tokens: Option<usize>,
    }
}

impl JwtTable {
    /// The file that its keys are in, if they are in one.
    pub(crate) fn key_file(&self) -> Option<&FilePath> {
        match &self.jwks {
            Some(JwksLocation::File(path)) => Some(path),
            Some(JwksLocation::Url(_)) | None => self.public_key.as_ref(),
        }
    }
}

/// Where a JWK Set is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JwksLocation {
    /// A path, relative to the policy file.
    File(FilePath),
    /// A URL, which may hold a secret.
    Url(Secret),
}

from_text!(JwksLocation, "a URL, or a path relative to this file");

impl FromStr for JwksLocation {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        if text.trim_start().starts_with('{') {
            return Err("give the path or URL of the set, not its contents");
        }
        if text.contains("://") {
            text.parse().map(Self::Url)
        } else {
            text.parse().map(Self::File)
        }
    }
}
