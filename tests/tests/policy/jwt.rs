//! Keys from a verified token, in a policy and in code. OpenSSL makes the keys and the signatures.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::{Request, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tower_weir::jwt::Jwt;
use tower_weir::{Clock, PolicyLayer};
use tower_weir_tests::{eventually, serve, until};

use crate::support::{App, table};

const SECRET: &str = "a secret of at least thirty-two bytes";

fn openssl(arguments: &str, input: &[u8]) -> Vec<u8> {
    let mut command = Command::new("openssl");
    command.args(arguments.split(' ')).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.stderr(Stdio::null()).spawn().expect("openssl is installed");
    child.stdin.take().unwrap().write_all(input).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "openssl {arguments}");
    output.stdout
}

fn base64(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

fn token(header: &Value, claims: &Value, sign: impl FnOnce(&[u8]) -> Vec<u8>) -> String {
    let message = format!("{}.{}", base64(header.to_string()), base64(claims.to_string()));
    format!("{message}.{}", base64(sign(message.as_bytes())))
}

fn hmac(secret: &[u8]) -> impl FnOnce(&[u8]) -> Vec<u8> + use<> {
    let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, secret);
    move |message| ring::hmac::sign(&key, message).as_ref().to_vec()
}

fn hs256(claims: &Value) -> String {
    token(&json!({"alg": "HS256"}), claims, hmac(SECRET.as_bytes()))
}

/// A private key in a file.
struct Signer(tempfile::NamedTempFile);

impl Signer {
    fn new(algorithm: &str) -> Self {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, openssl(&format!("genpkey -algorithm {algorithm}"), b"")).unwrap();
        Self(file)
    }

    fn ed25519() -> Self {
        Self::new("ED25519")
    }

    fn public(&self, form: &str) -> Vec<u8> {
        openssl(&format!("pkey -pubout -outform {form}"), &fs::read(&self.0).unwrap())
    }

    /// The last bytes of the DER form, which are the key itself.
    fn public_tail(&self, length: usize) -> Vec<u8> {
        let der = self.public("DER");
        der[der.len() - length..].to_vec()
    }

    fn ed25519_jwk(&self, id: &str) -> Value {
        json!({"kty": "OKP", "crv": "Ed25519", "kid": id, "x": base64(self.public_tail(32))})
    }

    fn token(&self, algorithm: &str, id: &str, subject: &str) -> String {
        token(&json!({"alg": algorithm, "kid": id}), &json!({"sub": subject}), |message| {
            let input = tempfile::NamedTempFile::new().unwrap();
            fs::write(&input, message).unwrap();
            let (key, input) = (self.0.path().display(), input.path().display());
            let pss = "-sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:digest ";
            let digest =
                |options| format!("dgst -sha{} -sign {key} {options}{input}", &algorithm[2..]);
            match &algorithm[..2] {
                "Ed" => openssl(&format!("pkeyutl -sign -rawin -inkey {key} -in {input}"), b""),
                "PS" => openssl(&digest(pss), b""),
                "ES" => fixed_size(
                    &openssl(&digest(""), b""),
                    algorithm[2..].parse::<usize>().unwrap() / 8,
                ),
                _ => openssl(&digest(""), b""),
            }
        })
    }
}

/// An ECDSA signature as JWS has it, from DER's sequence of two integers.
fn fixed_size(der: &[u8], size: usize) -> Vec<u8> {
    let (r, s) = der[4..].split_at(der[3].into());
    let padded = |number: &[u8]| [&vec![0; size], number].concat().split_off(number.len());
    [padded(r), padded(&s[2..])].concat()
}

/// Only the verified subject `alice` gets past it.
fn only_alice(jwt: &str) -> String {
    format!("[jwt]\n{}\n", jwt.replace("; ", "\n"))
        + &table("rate_limit", "rate = '0/s'; key = 'jwt:sub | client-ip'; allow = 'alice'")
}

async fn passes(app: &App, token: &str) -> bool {
    app.status(&format!("/ authorization=Bearer~{token}")).await == 200
}

fn with_file(folder: &Path, key: &str, contents: impl AsRef<[u8]>) -> App {
    fs::write(folder.join("keys"), contents).unwrap();
    App::new(&only_alice(&format!("{key} = '{}'", folder.join("keys").display())))
}

#[tokio::test(start_paused = true)]
async fn each_subject_has_an_allowance_and_a_bad_token_has_that_of_its_address() {
    let rule = table("rate_limit", "rate = '2/day'; key = 'jwt:sub | client-ip'");
    let app = App::new(&format!("[jwt]\nsecret = '{SECRET}'\n{rule}"));
    let forged = |sub| token(&json!({"alg": "HS256"}), &json!({"sub": sub}), hmac(b"a guess"));
    for (token, admitted) in [
        (forged("a"), 2),
        (forged("b"), 0),
        (hs256(&json!({"name": "no subject"})), 0),
        (hs256(&json!({"sub": "a"})), 2),
        (hs256(&json!({"sub": "a", "jti": 2})), 0),
        (hs256(&json!({"sub": 7})), 2),
        (hs256(&json!({"sub": "7"})), 0),
    ] {
        assert_eq!(
            app.admitted(&format!("/ authorization=bearer~{token}")).await,
            admitted,
            "{token}"
        );
    }
}

#[tokio::test]
async fn a_token_must_meet_every_condition() {
    let app = App::new(&only_alice(&format!(
        "secret = '{SECRET}'; issuer = ['a', 'b']; audience = 'shop'"
    )));
    let good = json!({"sub": "alice", "iss": "b", "aud": "shop", "exp": 4e9, "nbf": 1});
    let with = |name: &str, value: Value| {
        let mut claims = good.clone();
        claims[name] = value;
        hs256(&claims)
    };
    assert!(passes(&app, &hs256(&good)).await);
    assert!(passes(&app, &with("aud", json!(["blog", "shop"]))).await);
    for bad in [
        with("iss", json!("c")),
        with("iss", json!(["b"])),
        with("iss", Value::Null),
        with("aud", json!(["blog"])),
        with("exp", json!(1e9)),
        with("exp", json!("4000000000")),
        with("nbf", json!(4e9)),
        with("sub", json!(["alice"])),
        token(&json!({"alg": "none"}), &good, |_| Vec::new()),
        token(&json!({"alg": "HS256"}), &good, |_| Vec::new()),
        token(&json!({"alg": "HS256", "crit": ["x"]}), &good, hmac(SECRET.as_bytes())),
        hs256(&good) + ".x",
        "alice".into(),
        "..".into(),
    ] {
        assert!(!passes(&app, &bad).await && !passes(&app, &bad).await, "{bad}");
    }
    let twice = format!("{} authorization=Bearer~other", hs256(&good));
    assert!(!passes(&app, &twice).await);
}

#[tokio::test]
async fn every_algorithm_verifies_with_its_public_key_alone() {
    let folder = tempfile::tempdir().unwrap();
    for (kind, algorithms) in [
        ("RSA", &["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"][..]),
        ("EC -pkeyopt ec_paramgen_curve:P-256", &["ES256"]),
        ("EC -pkeyopt ec_paramgen_curve:P-384", &["ES384"]),
        ("ED25519", &["EdDSA"]),
    ] {
        let (signer, stranger) = (Signer::new(kind), Signer::new(kind));
        let pem = signer.public("PEM");
        let as_windows_saves_it =
            format!("\u{feff}{}", String::from_utf8_lossy(&pem).replace('\n', "\r\n"));
        let app = with_file(folder.path(), "public_key", as_windows_saves_it);
        for algorithm in algorithms {
            assert!(passes(&app, &signer.token(algorithm, "k", "alice")).await, "{algorithm}");
            assert!(!passes(&app, &stranger.token(algorithm, "k", "alice")).await, "{algorithm}");
        }
        let confused = token(&json!({"alg": "HS256"}), &json!({"sub": "alice"}), hmac(&pem));
        assert!(!passes(&app, &confused).await);
    }
}

#[tokio::test]
async fn a_jwks_file_rotates_and_a_withdrawn_key_ends_its_known_tokens() {
    let folder = tempfile::tempdir().unwrap();
    let (rsa, ec) = (Signer::new("RSA"), Signer::new("EC -pkeyopt ec_paramgen_curve:P-256"));
    // The modulus with its sign byte, and then five bytes of exponent.
    let modulus = base64(&rsa.public_tail(262)[..257]);
    let point = ec.public_tail(64);
    let first = json!({"keys": [
        {"kty": "RSA", "kid": "r", "alg": "RS256", "n": modulus, "e": "AQAB"},
        {"kty": "RSA", "kid": "enc", "use": "enc", "n": modulus, "e": "AQAB"},
        {"kty": "a kind to come"},
    ]});
    let app = with_file(folder.path(), "jwks", first.to_string());
    let (old, new) = (rsa.token("RS256", "r", "alice"), ec.token("ES256", "e", "alice"));
    assert!(passes(&app, &old).await && !passes(&app, &new).await);
    assert!(!passes(&app, &rsa.token("PS256", "r", "alice")).await);
    assert!(!passes(&app, &rsa.token("RS256", "enc", "alice")).await);

    let (x, y) = (base64(&point[..32]), base64(&point[32..]));
    let second = json!({"keys": [{"kty": "EC", "crv": "P-256", "kid": "e", "x": x, "y": y}]});
    fs::write(folder.path().join("keys"), second.to_string()).unwrap();
    eventually("the new key is used", async || passes(&app, &new).await).await;
    assert!(!passes(&app, &old).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_jwks_url_is_fetched_again_for_an_unknown_key_but_not_for_each() {
    let (old, new) = (Signer::ed25519(), Signer::ed25519());
    let published = Arc::new(Mutex::new(Some(json!({"keys": [old.ed25519_jwk("1")]}))));
    let fetches = Arc::new(AtomicUsize::new(0));
    let (served, counted) = (published.clone(), fetches.clone());
    let issuer = get(async move || {
        let answer = served.lock().as_ref().map(Value::to_string).ok_or(StatusCode::BAD_GATEWAY);
        counted.fetch_add(1, Relaxed);
        answer
    });
    let policy =
        only_alice(&format!("jwks = '{}/keys'", serve(Router::new().route("/keys", issuer)).await));
    PolicyLayer::check(&policy.parse().unwrap()).unwrap();
    assert_eq!(fetches.load(Relaxed), 0, "checking a file connects to nothing");

    let started = std::time::Instant::now();
    let app = App::behind(policy.parse().unwrap());
    eventually("the first keys", async || passes(&app, &old.token("EdDSA", "1", "alice")).await)
        .await;

    *published.lock() = None;
    let before = fetches.load(Relaxed);
    for id in 0..200 {
        let unknown =
            token(&json!({"alg": "EdDSA", "kid": id.to_string()}), &json!({}), |_| vec![0; 64]);
        assert!(!passes(&app, &unknown).await);
    }
    until("a fetch fails", || fetches.load(Relaxed) > before).await;
    assert!(passes(&app, &old.token("EdDSA", "1", "alice")).await, "the last keys stay");

    *published.lock() = Some(json!({"keys": [new.ed25519_jwk("2")]}));
    let rotated = new.token("EdDSA", "2", "alice");
    eventually("the new key is used", async || passes(&app, &rotated).await).await;
    assert!(fetches.load(Relaxed) as u64 <= 1 + started.elapsed().as_secs() / 5);
}

#[tokio::test]
async fn a_reload_can_change_the_secret() {
    let app = App::new(&only_alice(&format!("secret = '{SECRET}'")));
    let token = hs256(&json!({"sub": "alice"}));
    assert!(passes(&app, &token).await);
    app.reload(&only_alice(&format!("secret = 'not {SECRET}'")));
    assert!(!passes(&app, &token).await);
}

#[test]
fn a_known_token_is_valid_from_its_start_until_it_expires() {
    let seconds = Arc::new(AtomicU64::new(1_000));
    let now = seconds.clone();
    let clock = Clock::from_fn(move || Duration::from_secs(now.load(Relaxed)));
    let jwt = Jwt::secret(SECRET).clock(clock).build().unwrap();
    let claims =
        json!({"org": {"id": 7}, "https://a.test/plan": "paid", "nbf": 1_001, "exp": 1_060});
    let request = Request::get("/").header("authorization", format!("Bearer {}", hs256(&claims)));
    let (request, ()) = request.body(()).unwrap().into_parts();
    let lists =
        [jwt.claim("org.id").one_of(["7"]), jwt.claim("https://a.test/plan").one_of(["paid"])];
    for (time, is_valid) in [(1_000, false), (1_001, true), (1_059, true), (1_060, false)] {
        seconds.store(time, Relaxed);
        assert!(lists.iter().all(|list| list.contains(&request) == is_valid), "at {time}");
    }
}

#[test]
fn a_mistake_is_given_its_remedy_and_shows_no_secret() {
    let folder = tempfile::tempdir().unwrap();
    let file = |key: &str, name: &str, contents: &[u8]| {
        fs::write(folder.path().join(name), contents).unwrap();
        only_alice(&format!("{key} = '{}'", folder.path().join(name).display()))
    };
    let weak = Signer::new("RSA -pkeyopt rsa_keygen_bits:1024");
    for (text, words) in [
        (table("rate_limit", "rate = '1/s'; key = 'jwt:sub'"), "needs a `[jwt]` table"),
        (table("rate_limit", "rate = '1/s'; key = 'jwt'"), "needs a name"),
        (only_alice("issuer = 'a'"), "exactly one of"),
        (only_alice("secret = 'SECRET'; jwks = 'a.json'"), "exactly one of"),
        (only_alice("secret = '-----BEGIN PUBLIC KEY-----SECRET'"), "give it as `public_key`"),
        (only_alice("jwks = 'ftp://a.test/SECRET'"), "https://"),
        (only_alice("public_key = 'none.pem'"), "none.pem: it cannot be read"),
        (file("public_key", "a", &fs::read(&weak.0).unwrap()), "private key"),
        (file("public_key", "b", &weak.public("PEM")), "2048 bits"),
        (file("jwks", "c", br#"{"jwks_uri": "https://a.test"}"#), "`jwks_uri`"),
        (file("jwks", "d", br#"{"keys": []}"#), "no key that can verify"),
    ] {
        let error = text.parse::<PolicyLayer>().expect_err(&text);
        let printed = format!("{error} {:?}", error.excerpt());
        assert!(printed.contains(words) && !printed.contains("SECRET"), "{printed}");
    }
}
