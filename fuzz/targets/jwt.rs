//! Tokens and keys. The first line is a bearer token, and the rest a PEM key or a JWK Set.
//! If the first line is JSON, the two parts are instead the header and the claims of a signed token.

#![no_main]

use std::time::SystemTime;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::Request;
use libfuzzer_sys::fuzz_target;
use ring::hmac;
use serde_json::Value;
use tower_weir_jwt::Jwt;

const SECRET: &str = "a secret that the fuzzer cannot guess";
/// The seconds by which the verifier's reading of the clock may differ from ours.
const MAX_SKEW: f64 = 60.0;

fuzz_target!(|text: &str| {
    let (first, rest) = text.split_once('\n').unwrap_or((text, ""));
    if first.starts_with('{') { check_signed(first, rest) } else { check_raw(first, rest) }
});

fn bearing(token: &str) -> Option<Request<()>> {
    Request::get("/").header("authorization", format!("Bearer {token}")).body(()).ok()
}

/// A mutation of an encoded token breaks its signature, so this signs after the mutation.
fn check_signed(header: &str, claims: &str) {
    let message = [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).join(".");
    let key = hmac::Key::new(hmac::HMAC_SHA256, SECRET.as_bytes());
    let signature = BASE64_URL_SAFE_NO_PAD.encode(hmac::sign(&key, message.as_bytes()));
    let request = bearing(&format!("{message}.{signature}")).unwrap();

    let other = Jwt::secret("another secret, which signs nothing").build().unwrap();
    assert!(other.claim("sub").value(&request).is_none());

    let jwt = Jwt::secret(SECRET).build().unwrap();
    let Some(subject) = jwt.claim("sub").value(&request) else { return };
    let [header, claims]: [Value; 2] =
        [header, claims].map(|part| part.parse().unwrap_or_default());
    assert!(header.is_null() || header["alg"] == "HS256", "{header}");
    assert!(
        claims["sub"].as_str().is_none_or(|stated| subject.as_text() == Some(stated)),
        "{claims}"
    );
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    assert!(claims["exp"].as_f64().is_none_or(|expiry| expiry > now - MAX_SKEW), "{claims}");
    assert!(claims["nbf"].as_f64().is_none_or(|start| start < now + MAX_SKEW), "{claims}");
}

fn check_raw(token: &str, keys: &str) {
    let Some(request) = bearing(token) else { return };

    // No seed is signed with this secret, so nothing may verify.
    let jwt = Jwt::secret(SECRET).build().unwrap();
    assert!(jwt.claim("sub").value(&request).is_none());

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, keys).unwrap();
    for builder in [Jwt::public_key(keys), Jwt::jwks_file(file.path())] {
        // Unlike `build`, this starts no thread.
        let Ok(jwt) = builder.prepare() else { continue };
        let key = jwt.claim("org.id");
        assert_eq!(key.value(&request), key.value(&request), "the cache changed the answer");
    }
}
