//! Tokens and keys. The first line is a bearer token, and the rest a PEM key or a JWK Set.

#![no_main]

use http::Request;
use libfuzzer_sys::fuzz_target;
use tower_weir_jwt::Jwt;

fuzz_target!(|text: &str| {
    let (token, keys) = text.split_once('\n').unwrap_or((text, ""));
    let request = Request::get("/").header("authorization", format!("Bearer {token}")).body(());
    let Ok(request) = request else { return };

    // No seed is signed with this secret, so nothing may verify.
    let jwt = Jwt::secret("a secret that the fuzzer cannot guess").build().unwrap();
    assert!(jwt.claim("sub").value(&request).is_none());

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, keys).unwrap();
    for builder in [Jwt::public_key(keys), Jwt::jwks_file(file.path())] {
        // Unlike `build`, this starts no thread.
        let Ok(jwt) = builder.prepare() else { continue };
        let key = jwt.claim("org.id");
        assert_eq!(key.value(&request), key.value(&request), "the cache changed the answer");
    }
});
