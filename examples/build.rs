//! Generates the stock service's client and server, with no need for `protoc`.

use tonic_build::manual::{Builder, Method, MethodBuilder, Service};

fn method(name: &str, route: &str) -> MethodBuilder {
    Method::builder()
        .name(name)
        .route_name(route)
        .input_type("super::Item")
        .output_type("super::Level")
        .codec_path("tonic_prost::ProstCodec")
}

fn main() {
    let stock = Service::builder()
        .package("shop")
        .name("Stock")
        .method(method("check", "Check").build())
        .method(method("watch", "Watch").server_streaming().build())
        .build();
    Builder::new().compile(&[stock]);
}
