//! No line of an access log makes `weir replay` panic, and a prefix changes nothing that it reads.

#![no_main]

#[allow(dead_code)]
#[path = "../../crates/tower-weir-gateway/src/bin/weir/replay/line.rs"]
mod line;

use libfuzzer_sys::fuzz_target;

fuzz_target!(|text: &str| {
    assert!(line::unescape(text).len() <= text.len());
    if let Ok(plain) = line::parse(text) {
        let prefixed = format!("web-1  | {text}");
        assert_eq!(format!("{:?}", line::parse(&prefixed).unwrap()), format!("{plain:?}"));
    }
});
