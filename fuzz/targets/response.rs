//! Whatever response the gateway's HTTP/1 client accepts, hyper's reads in the same way.

#![no_main]

#[path = "../../crates/tower-weir-gateway/src/upstream/http1/differential.rs"]
mod differential;
#[allow(dead_code)]
#[path = "../../crates/tower-weir-gateway/src/upstream/http1/response.rs"]
mod response;

use http::Method;
use libfuzzer_sys::fuzz_target;

fuzz_target!(|wire: &[u8]| {
    let read_size = wire.len() % 19 + 1;
    for method in [Method::GET, Method::HEAD] {
        differential::compare(wire, &method, read_size);
    }
});
