use std::net::SocketAddr;
use std::time::{Duration, Instant};

use axum::Router;
use http::{Request, StatusCode};
use tokio::net::TcpListener;
use tower_weir_config::PolicyFile;

use super::Registry;
use crate::proxy::{Proxy, Replay};

async fn answering(status: StatusCode) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, Router::new().fallback(async move || status)).into_future());
    address
}

#[tokio::test]
async fn a_busy_connection_is_left_when_the_name_leads_elsewhere() {
    for protocol in ["http1", "http2"] {
        let (old, new) = (answering(StatusCode::GONE).await, answering(StatusCode::OK).await);
        let route = format!("upstream = 'localhost:{}'\nprotocol = '{protocol}'", new.port());
        let file: PolicyFile = format!("[[route]]\n{route}").parse().unwrap();
        let route = &file.route[0];
        let upstream = Registry::default().get(&route.upstream[0], route, &file.source).unwrap();
        upstream.dialer.pretend_name_led_to(old);
        let proxy = Proxy::new(vec![upstream], route);
        let status = async || {
            let (mut head, body) = Request::new(axum::body::Body::empty()).into_parts();
            let (body, reader) = Replay::new(body);
            proxy.send(&mut head, &body, reader).await.response.status()
        };

        assert_eq!(status().await, StatusCode::GONE);
        let started = Instant::now();
        while status().await == StatusCode::GONE {
            assert!(started.elapsed() < Duration::from_secs(20), "{protocol}");
        }
        assert_eq!(status().await, StatusCode::OK);
    }
}
