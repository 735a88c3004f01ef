//! Any file is refused as a description, or else each of its routes answers, and the same each time.

#![no_main]

use http::Request;
use libfuzzer_sys::fuzz_target;
use tower_weir_fuzz::{ask, describe};

fuzz_target!(|description: &[u8]| {
    let Ok(mock) = describe(description) else { return };
    for route in mock.routes().iter().take(4) {
        let Some((method, path)) = route.split_once(' ') else { continue };
        let request = Request::builder().method(method).uri(path.replace(['{', '}'], "1"));
        let request = request.header("content-type", "application/json");
        let Ok(request) = request.body(r#"{"name": "Rex", "tags": [1]}"#.into()) else { continue };
        let (first, second) = (ask(&mock, request.clone()), ask(&mock, request));
        assert_eq!((first.status(), first.body()), (second.status(), second.body()));
    }
});
