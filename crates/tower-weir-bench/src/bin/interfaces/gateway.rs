//! Microseconds of the gateway's processor time a request, over loopback.

use std::path::Path;

use axum::Router;
use axum::serve::ListenerExt;
use bytes::Bytes;
use http::Method;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use tower_weir_bench::Result;
use tower_weir_bench::server::{Server, listen};
use tower_weir_bench::timing::median;

use crate::case::{Case, Kind};
use crate::features::Feature;
use crate::in_process::count_admitted;
use crate::traffic::{Protocol, Size, Traffic, answer, is_admitted};

/// HTTP/1.1 connections, or streams on one HTTP/2 connection.
const IN_FLIGHT: u64 = 32;
/// Also the most callers, as a refusing limit must first hear from each.
const REQUESTS_A_ROUND: u64 = 600;
const ROUNDS: usize = 5;

/// A figure for HTTP/1.1, and one for gRPC if the feature has it.
#[tokio::main(flavor = "current_thread")]
pub(crate) async fn measure(
    weir: &Path,
    feature: &Feature,
    case: Case,
) -> Result<Vec<Option<f64>>> {
    let size = Size { callers: case.size.callers.min(REQUESTS_A_ROUND), ..case.size };
    let upstream = listen()?;
    let routes = match case.kind {
        Kind::Mocked => "[[route]]\nmock = true\n".into(),
        _ => {
            case.for_each_route("route", &format!("upstream = 'http://{}'", upstream.local_addr()?))
        }
    };
    let app = Router::new().fallback(async move |method: Method, _: Bytes| answer(&method, size));
    tokio::spawn(axum::serve(upstream.tap_io(|it| _ = it.set_nodelay(true)), app).into_future());
    let gateway = Server::weir(weir, &(case.policy(&(feature.rules)(case)) + &routes))?;

    let mut figures = vec![None; 2];
    for (figure, &protocol) in figures.iter_mut().zip(feature.mark.protocols()) {
        let origin = format!("http://{}", gateway.address);
        let traffic = Traffic::new(size, protocol, feature.mark, &origin);
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let mut client = Client::builder(TokioExecutor::new());
        let client = client.http2_only(protocol == Protocol::Grpc).build(connector);
        let call = async |number| {
            let response = client.request(traffic.request(number)).await;
            is_admitted(response.expect("the gateway answers")).await
        };
        let round = async || count_admitted(0..REQUESTS_A_ROUND, IN_FLIGHT, &call).await;

        round().await;
        let mut micros = Vec::new();
        for _ in 0..ROUNDS {
            let before = gateway.cpu_seconds()?;
            assert_eq!(round().await, if case.admits { REQUESTS_A_ROUND } else { 0 });
            micros.push((gateway.cpu_seconds()? - before) * 1e6 / REQUESTS_A_ROUND as f64);
        }
        *figure = Some(median(micros));
    }
    Ok(figures)
}
