//! gRPC's fields, held to a second reading of the protocol's grammar.

#![no_main]

use std::time::Duration;

use libfuzzer_sys::fuzz_target;
use tower_weir_core::grpc::{self, Flavor};
use tower_weir_fuzz::with_header;

fuzz_target!(|value: &[u8]| {
    let field = |name| with_header(name, [value]).map(|request| request.headers);
    let Some(timeout) = field("grpc-timeout") else { return };
    let text = String::from_utf8_lossy(value);
    assert_eq!(grpc::timeout(&timeout), expected_timeout(&text));

    let status = grpc::status(&field("grpc-status").unwrap()).expect("the field is there");
    assert!(status != 0 || text.trim_start_matches('+').bytes().all(|digit| digit == b'0'));

    let (flavor, text) = (grpc::flavor(&field("content-type").unwrap()), text.to_ascii_lowercase());
    assert_eq!(flavor == Some(Flavor::Web), text.starts_with("application/grpc-web"));
    let media_type = text.split(['+', ';', ' ']).next();
    assert_eq!(flavor == Some(Flavor::Native), media_type == Some("application/grpc"));
});

fn expected_timeout(text: &str) -> Option<Duration> {
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
    let unit = match unit {
        "H" => Duration::from_secs(3_600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    Some(unit * digits.parse().ok().filter(|_| digits.len() <= 8)?)
}
