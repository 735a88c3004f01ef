//! Upstreams whose names lead to several servers, with the look-ups done by the test.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::Router;
use http::{Request, StatusCode};
use tokio::net::TcpListener;
use tower_weir::BreakerState;
use tower_weir_config::PolicyFile;

use super::{Registry, Upstream, dns};
use crate::proxy::Proxy;
use crate::request_body::RequestBody;

/// Its address, and a count of its requests.
async fn answering(status: u16) -> (SocketAddr, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, count) = (listener.local_addr().unwrap(), Arc::new(AtomicUsize::new(0)));
    let counted = count.clone();
    let app = Router::new().fallback(async move || {
        counted.fetch_add(1, SeqCst);
        StatusCode::from_u16(status).unwrap()
    });
    tokio::spawn(axum::serve(listener, app).into_future());
    (address, count)
}

fn named(keys: &str) -> (Arc<Upstream>, Proxy) {
    let file: PolicyFile = format!("[[route]]\nupstream = 'app.test:80'\n{keys}").parse().unwrap();
    let route = &file.route[0];
    let upstream = Registry::default().get(&route.upstream[0], route, &file.source).unwrap();
    (upstream.clone(), Proxy::new(vec![upstream], Vec::new(), route))
}

async fn get(proxy: &Proxy) -> u16 {
    let (mut head, body) = Request::new(axum::body::Body::empty()).into_parts();
    let (body, reader) = RequestBody::new(body);
    proxy.send(&mut head, &body, reader).await.response.status().as_u16()
}

#[tokio::test]
async fn a_busy_connection_is_left_when_the_name_leads_elsewhere() {
    for protocol in ["http1", "http2"] {
        let (upstream, proxy) = named(&format!("protocol = '{protocol}'"));
        for status in [410, 200] {
            dns::update(&upstream, vec![answering(status).await.0]);
            assert_eq!(get(&proxy).await, status);
        }
    }
}

#[tokio::test]
async fn each_address_has_its_own_share_and_its_own_health() {
    for protocol in ["http1", "http2"] {
        let (upstream, proxy) = named(&format!("protocol = '{protocol}'\nhealth.open_for = '1h'"));
        let servers = [answering(200).await, answering(200).await, answering(500).await];
        dns::update(&upstream, servers.iter().map(|server| server.0).collect());
        for _ in 0..60 {
            assert_eq!(get(&proxy).await, 200);
        }
        let [first, second, sick] = servers.map(|server| server.1.load(SeqCst));
        assert!(first >= 25 && second >= 25 && sick == 5, "{first} {second} {sick}");
    }
}

#[tokio::test]
async fn a_name_with_an_address_in_each_family_is_one_server() {
    let (upstream, proxy) = named("tries = 1");
    let address = answering(200).await.0;
    dns::update(&upstream, vec![(std::net::Ipv6Addr::LOCALHOST, address.port()).into(), address]);
    assert_eq!((get(&proxy).await, get(&proxy).await, upstream.endpoints().len()), (200, 200, 1));
}

#[tokio::test]
async fn a_check_that_ends_after_its_address_has_gone_ejects_no_one() {
    let (upstream, _) = named("health.path = '/healthz'");
    let stopping = answering(503).await.0;
    let other = answering(200).await.0;
    dns::update(&upstream, vec![stopping]);
    let being_checked = upstream.endpoints().remove(0);
    dns::update(&upstream, vec![other]);
    upstream.check.as_ref().unwrap().check(&being_checked).await;
    assert_eq!(upstream.settings.breakers.handle().state(), BreakerState::Closed);

    // A new server is given the same address.
    dns::update(&upstream, vec![stopping]);
    assert!(upstream.endpoints()[0].health.try_acquire().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_new_address_grows_to_its_full_share() {
    let (upstream, _) = named("");
    let [old, new] = [1, 2].map(|port| SocketAddr::from(([127, 0, 0, 1], port)));
    dns::update(&upstream, vec![old]);
    dns::update(&upstream, vec![old, new]);
    let endpoints = upstream.endpoints();
    let turns = |at: usize| (0..1000).filter(|_| endpoints[at].health.takes_its_turn()).count();
    fastrand::seed(1);
    for expected in [100, 500, 1000] {
        assert!(turns(0) == 1000 && turns(1).abs_diff(expected) < 60);
        tokio::time::advance(std::time::Duration::from_secs(5)).await;
    }
}
