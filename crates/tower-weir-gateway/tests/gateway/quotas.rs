//! Quotas in front of a real upstream.

use axum::Router;
use axum::body::{Body, Bytes};
use http::HeaderMap;
use http_body_util::{BodyExt, BodyStream, Full, StreamBody};

use crate::harness::{Weir, serve};

#[tokio::test]
async fn an_upstreams_trailer_settles_the_cost_for_a_client_that_takes_no_trailers() {
    let stream = async || {
        let total = HeaderMap::from_iter([("x-tokens".parse().unwrap(), 312.into())]);
        let body = Full::new(Bytes::from("words")).with_trailers(async { Some(Ok(total)) });
        // A body of unknown length is chunked, as trailers need.
        ([("trailer", "x-tokens")], Body::new(StreamBody::new(BodyStream::new(body))))
    };
    let upstream = serve(Router::new().fallback(stream)).await;
    let weir = Weir::run(&format!(
        "[[route]]\nupstream = '{upstream}'\n\
         [[rate_limit]]\nname = 'tokens'\nrate = '5000/3000days'\ncost = 1000\n\
         settle = 'trailer:x-tokens'\nheaders = true\n"
    ))
    .await;
    for left in [4_000, 4_000 - 312, 4_000 - 2 * 312] {
        let answer = weir.get("/").await;
        assert_eq!(answer.body, "words");
        let state = answer.header("ratelimit").unwrap();
        assert!(state.starts_with(&format!("\"tokens\";r={left};")), "{state}");
    }
}
