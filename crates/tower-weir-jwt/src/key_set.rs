//! The keys that tokens are verified with, and the check of a signature.
//!
//! `jsonwebtoken` parses keys and tokens, and `ring` checks signatures. `jsonwebtoken` would check
//! them through a provider that is chosen once for the whole process, and that choice belongs to
//! the app.

use jsonwebtoken::jwk::{Jwk, KeyOperations, PublicKeyUse};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, DecodingKeyKind};
use ring::hmac;
use ring::signature::{self, RsaParameters, RsaPublicKeyComponents, UnparsedPublicKey};
use serde_json::Value;

/// A token that names no key is tried against each, so their number bounds what it can cost.
const MAX_KEYS: usize = 100;

// The lengths of public keys in bytes. A point is uncompressed (SEC 1, section 2.3.3).
const P256_POINT: usize = 65;
const P384_POINT: usize = 97;
const ED25519_KEY: usize = 32;
const MIN_RSA_MODULUS: usize = 256;

#[derive(Clone, Default)]
pub(crate) struct KeySet(Vec<VerifyingKey>);

#[derive(Clone)]
struct VerifyingKey {
    id: Option<String>,
    /// The only algorithm that the key may be used with, if its JWK names one.
    algorithm: Option<Algorithm>,
    key: DecodingKey,
}

impl KeySet {
    pub(crate) fn from_secret(secret: &[u8]) -> Result<Self, String> {
        // Anyone who has the public key could sign with it as an HMAC secret.
        if secret.trim_ascii_start().starts_with(b"-----BEGIN") {
            return Err("this is a PEM key; give it as `public_key`".into());
        }
        DecodingKey::from_secret(secret).map(Self::of_one).map_err(|_| "it is empty".into())
    }

    /// Reads an RSA, ECDSA or Ed25519 public key, or a certificate that holds one.
    pub(crate) fn from_pem(pem: &[u8]) -> Result<Self, String> {
        let pem = without_bom(pem);
        if String::from_utf8_lossy(pem).contains("PRIVATE KEY-----") {
            return Err("this is a private key; give only its public key, which \
                        `openssl pkey -pubout` prints"
                .into());
        }
        let key = DecodingKey::from_rsa_pem(pem)
            .or_else(|_| DecodingKey::from_ec_pem(pem))
            .or_else(|_| DecodingKey::from_ed_pem(pem));
        key.ok().filter(is_supported).map(Self::of_one).ok_or_else(|| {
            "it is not a PEM public key for RSA (2048 bits or more), P-256, P-384 or Ed25519".into()
        })
    }

    /// Reads a JWK Set. Keys that cannot verify a signature are left out, as section 5 of RFC 7517
    /// asks.
    pub(crate) fn from_jwks(json: &[u8]) -> Result<Self, String> {
        let document: Value = serde_json::from_slice(without_bom(json))
            .map_err(|error| format!("it is not JSON: {error}"))?;
        let Some(listed) = document["keys"].as_array() else {
            return Err(match document.get("jwks_uri") {
                Some(_) => "this is an OpenID configuration; give the URL in its `jwks_uri`".into(),
                None => "it has no list of `keys`".into(),
            });
        };
        if listed.len() > MAX_KEYS {
            return Err(format!("it has more than {MAX_KEYS} keys"));
        }
        Ok(Self(listed.iter().filter_map(VerifyingKey::from_jwk).collect()))
    }

    fn of_one(key: DecodingKey) -> Self {
        Self(vec![VerifyingKey { id: None, algorithm: None, key }])
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether a key that fits the token's `alg` and `kid` made this signature.
    pub(crate) fn verifies(
        &self,
        header: &jsonwebtoken::Header,
        message: &[u8],
        signature: &[u8],
    ) -> bool {
        self.0.iter().any(|VerifyingKey { id, algorithm, key }| {
            (id.is_none() || header.kid.is_none() || *id == header.kid)
                && algorithm.is_none_or(|only| only == header.alg)
                // This is what keeps a public key from being taken for an HMAC secret.
                && key.family() == header.alg.family()
                && verify(key, header.alg, message, signature)
        })
    }
}

impl VerifyingKey {
    fn from_jwk(json: &Value) -> Option<Self> {
        let jwk: Jwk = serde_json::from_value(json.clone()).ok()?;
        let key = DecodingKey::from_jwk(&jwk).ok().filter(is_supported)?;
        let about = jwk.common;
        let algorithm = about.key_algorithm.map(Algorithm::try_from).transpose().ok()?;
        let is_for_signatures = about.public_key_use.is_none_or(|it| it == PublicKeyUse::Signature)
            && about.key_operations.is_none_or(|all| all.contains(&KeyOperations::Verify));
        is_for_signatures.then_some(Self { id: about.key_id, algorithm, key })
    }
}

fn without_bom(file: &[u8]) -> &[u8] {
    file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file)
}

fn is_supported(key: &DecodingKey) -> bool {
    let length = match key.kind() {
        DecodingKeyKind::SecretOrDer(bytes) => bytes.len(),
        DecodingKeyKind::RsaModulusExponent { n, .. } => n.len(),
    };
    match key.family() {
        AlgorithmFamily::Hmac => true,
        AlgorithmFamily::Rsa => length >= MIN_RSA_MODULUS,
        AlgorithmFamily::Ec => [P256_POINT, P384_POINT].contains(&length),
        AlgorithmFamily::Ed => length == ED25519_KEY,
    }
}

/// The algorithms of RFC 7518, section 3.1, and RFC 8037.
fn verify(key: &DecodingKey, algorithm: Algorithm, message: &[u8], signature: &[u8]) -> bool {
    let bytes = key.try_get_as_bytes().unwrap_or_default();
    let by_secret = |hash| hmac::verify(&hmac::Key::new(hash, bytes), message, signature);
    let by_public_key = |scheme: &'static dyn signature::VerificationAlgorithm| {
        UnparsedPublicKey::new(scheme, bytes).verify(message, signature)
    };
    let by_rsa = |padding: &'static RsaParameters| match key.kind() {
        DecodingKeyKind::SecretOrDer(_) => by_public_key(padding),
        DecodingKeyKind::RsaModulusExponent { n, e } => {
            // Some issuers write the modulus as a signed number, which ring refuses.
            let n = n.strip_prefix(&[0]).unwrap_or(n);
            RsaPublicKeyComponents { n, e: &e[..] }.verify(padding, message, signature)
        }
    };
    let result = match algorithm {
        Algorithm::HS256 => by_secret(hmac::HMAC_SHA256),
        Algorithm::HS384 => by_secret(hmac::HMAC_SHA384),
        Algorithm::HS512 => by_secret(hmac::HMAC_SHA512),
        Algorithm::RS256 => by_rsa(&signature::RSA_PKCS1_2048_8192_SHA256),
        Algorithm::RS384 => by_rsa(&signature::RSA_PKCS1_2048_8192_SHA384),
        Algorithm::RS512 => by_rsa(&signature::RSA_PKCS1_2048_8192_SHA512),
        Algorithm::PS256 => by_rsa(&signature::RSA_PSS_2048_8192_SHA256),
        Algorithm::PS384 => by_rsa(&signature::RSA_PSS_2048_8192_SHA384),
        Algorithm::PS512 => by_rsa(&signature::RSA_PSS_2048_8192_SHA512),
        Algorithm::ES256 => by_public_key(&signature::ECDSA_P256_SHA256_FIXED),
        Algorithm::ES384 => by_public_key(&signature::ECDSA_P384_SHA384_FIXED),
        Algorithm::EdDSA => by_public_key(&signature::ED25519),
        _ => return false,
    };
    result.is_ok()
}
