//! The fields in which servers ask for a wait or report a quota, and in which callers state a
//! deadline. Whatever a server says, the call after it ends within the longest wait.

#![no_main]

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode};
use http_body_util::Empty;
use libfuzzer_sys::fuzz_target;
use tokio::time::Instant;
use tower::{Layer, ServiceExt, service_fn};
use tower_weir_client::{ClientLayer, fields};
use tower_weir_core::RequestHead;
use tower_weir_fuzz::block_on;

/// Three tries, each of which may wait a minute in the throttle, and a minute and jitter between them.
const LONGEST_CALL: Duration = Duration::from_secs(3 * 60 + 2 * 66 + 1);

// The input is responses with an empty line between them: a status, and then `name: value` lines.
fuzz_target!(|input: &str| {
    let responses: Vec<_> = input.split("\n\n").take(8).map(parse).collect();
    for (_, headers) in &responses {
        for quota in fields::quotas(headers) {
            assert!(quota.remaining.is_finite() && quota.remaining >= 0.0);
        }
        let mut request = Request::new(());
        *request.headers_mut() = headers.clone();
        let stated = headers.get("x-request-timeout-ms").and_then(|it| it.to_str().ok());
        let left = RequestHead::from(&request).time_left();
        if let Some(millis) = stated.filter(|it| !it.contains('+')).and_then(|it| it.parse().ok()) {
            assert!(left.is_some_and(|left| left <= Duration::from_millis(millis)));
        }
    }
    block_on(async {
        let layer = ClientLayer::new();
        for (status, headers) in responses {
            let mut response = Response::new(Empty::<Bytes>::new());
            *response.status_mut() = status;
            *response.headers_mut() = headers;
            let server = service_fn(move |_| std::future::ready(Ok::<_, Infallible>(response.clone())));
            let start = Instant::now();
            let Ok(_) = layer.layer(server).oneshot(Request::new(Empty::<Bytes>::new())).await;
            assert!(start.elapsed() <= LONGEST_CALL);
        }
    });
});

fn parse(response: &str) -> (StatusCode, HeaderMap) {
    let mut lines = response.lines();
    let status = lines.next().and_then(|status| status.parse().ok()).unwrap_or(StatusCode::OK);
    let field = |line: &str| -> Option<(HeaderName, HeaderValue)> {
        let (name, value) = line.split_once(": ")?;
        Some((name.parse().ok()?, value.parse().ok()?))
    };
    (status, lines.filter_map(field).take(100).collect())
}
