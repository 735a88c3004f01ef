//! A key is found however it is encoded, and no text beside it buys a fresh allowance.

#![no_main]

use http::request::Parts;
use libfuzzer_sys::fuzz_target;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tower_weir_core::key::{self, Key, KeyId};
use tower_weir_fuzz::{with_header, with_target};

fuzz_target!(|input: (&str, &str)| {
    let (user, other) = input;
    if user.is_empty() {
        return;
    }
    let pair = format!("u={}", utf8_percent_encode(user, NON_ALPHANUMERIC));
    let query = |text: &str| with_target(&format!("/?{text}")).filter(|_| !text.contains('#'));
    check(&key::query("u"), user, query, [&pair, "&", other]);
    let cookies = |text: &str| with_header("cookie", [text.as_bytes()]);
    check(&key::cookie("u"), user, cookies, [&pair, "; ", other]);
    if !user.contains('\n') && !user.trim_ascii().is_empty() {
        let lines = |text: &str| with_header("u", text.split('\n').map(str::as_bytes));
        check(&key::header("u"), user.trim_ascii(), lines, [user, "\n", other]);
    }
});

fn check(key: &Key, user: &str, request: impl Fn(&str) -> Option<Parts>, parts: [&str; 3]) {
    let [own, separator, other] = parts;
    let id = |text: &str| Some(key.id(&request(text)?).unwrap());
    let (expected, nobody) = (KeyId::of(user), key.id(&with_target("/").unwrap()).unwrap());
    assert!(id(own).is_none_or(|id| id == expected));
    for text in [[own, other].join(separator), [other, own].join(separator)] {
        assert!(id(&text).is_none_or(|id| id == expected || id == nobody), "{text:?}");
    }
}
