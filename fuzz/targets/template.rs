//! What a mock quotes stays text. The input is a template, then on the next line a request's body,
//! which is also its query's `q`.

#![no_main]

use http::Request;
use libfuzzer_sys::fuzz_target;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tower_weir_fuzz::ask;
use tower_weir_mock::Mock;

fuzz_target!(|text: &str| {
    let Some((template, sent)) = text.split_once('\n') else { return };
    let answer = |respond: &str, sent: &str| {
        let escaped = template.chars().map(|c| format!("\\U{:08X}", u32::from(c)));
        let template = format!("\"{}\"", escaped.collect::<String>().replace("\\U00000024", "S"));
        let respond = respond.replace("TEMPLATE", &template);
        let mock =
            Mock::from_rules(format!("[[mock]]\npath = '/{{id}}'\nrespond = {respond}")).ok()?;
        let encoded = utf8_percent_encode(sent, NON_ALPHANUMERIC);
        let request = Request::post(format!("/x{encoded}?q={encoded}"));
        Some(ask(&mock, request.body(sent.to_owned().into()).ok()?))
    };
    let marks = |text: &[u8], marks: &[u8]| -> Vec<u8> {
        text.iter().copied().filter(|byte| marks.contains(byte)).collect()
    };
    let both = |respond| answer(respond, "x").zip(answer(respond, sent));

    if let Some((_, theirs)) = both("{ json = { text = TEMPLATE } }") {
        let value: Value = serde_json::from_slice(theirs.body()).expect("the answer is JSON");
        assert_eq!(value.as_object().map(|object| object.len()), Some(1));
    }
    if let Some((_, theirs)) = both("{ body = TEMPLATE }")
        && theirs.headers().get("content-type").is_some_and(|it| it == "application/json")
    {
        let read = serde_json::from_slice::<serde::de::IgnoredAny>(theirs.body());
        read.expect("what is sent as JSON is JSON");
    }
    if let Some((plain, theirs)) = both("{ body = TEMPLATE, headers.content-type = 'text/html' }") {
        assert_eq!(marks(plain.body(), b"<>\"'"), marks(theirs.body(), b"<>\"'"));
    }
    if let Some((_, theirs)) = both("{ headers.x-quote = TEMPLATE }") {
        assert!(theirs.status() == 200 && theirs.headers().contains_key("x-quote"));
    }
});
