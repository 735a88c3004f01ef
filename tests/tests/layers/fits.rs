//! Each layer, and the four together, in every place where users put one.

use axum::Router;
use axum::body::Body;
use axum::error_handling::HandleErrorLayer;
use axum::routing::get;
use http::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tonic::service::LayerExt;
use tonic::transport::Server;
use tower::{BoxError, Layer, ServiceBuilder, ServiceExt, service_fn};
use tower_http::catch_panic::CatchPanicLayer;
use tower_http::cors::CorsLayer;
use tower_http::limit::RequestBodyLimitLayer;
use tower_http::timeout::TimeoutLayer;
use tower_http::trace::TraceLayer;
use tower_weir::bandwidth::ByteRate;
use tower_weir::circuit_breaker::CircuitBreak;
use tower_weir::concurrency::Concurrency;
use tower_weir::load_shed::LoadShed;
use tower_weir::rate_limit::RateLimit;
use tower_weir::*;
use tower_weir_examples::stock::{Item, StockClient, StockServer, Warehouse};
use tower_weir_tests::{client, fetch, grpc_ends, listen, seconds, serve, text};

fn app() -> Router {
    Router::new().route("/", get(|| async { "ok" }))
}

macro_rules! fits_everywhere {
    ($($name:ident: $layer:expr;)*) => {$(
        mod $name {
            use super::*;

            #[tokio::test]
            async fn axum() {
                let among_others = ServiceBuilder::new()
                    .layer(TraceLayer::new_for_http())
                    .layer(CorsLayer::permissive())
                    .layer(TimeoutLayer::with_status_code(StatusCode::REQUEST_TIMEOUT, seconds(30)))
                    .layer(RequestBodyLimitLayer::new(1024))
                    .layer($layer)
                    .layer(CatchPanicLayer::new());
                let on_a_method = Router::new().route("/", get(|| async { "ok" }).layer($layer));
                for app in [app().layer($layer), app().route_layer($layer), app().layer(among_others), on_a_method] {
                    assert_eq!(text(fetch(serve(app).await).await).await, "ok");
                }

                let (listener, url) = listen().await;
                let whole = $layer.layer(app()).into_make_service();
                tokio::spawn(async { ::axum::serve(listener, whole).await });
                assert_eq!(text(fetch(url).await).await, "ok");
            }

            #[tokio::test]
            async fn tonic() {
                let (incoming, channel) = grpc_ends().await;
                tokio::spawn(async {
                    Server::builder()
                        .layer($layer)
                        .add_service($layer.named_layer(StockServer::new(Warehouse)))
                        .serve_with_incoming(incoming)
                        .await
                });
                let call = tokio::spawn(async {
                    let channel = ServiceBuilder::new().layer($layer).service(channel);
                    StockClient::new(channel).check(Item::default()).await
                });
                assert_eq!(call.await.unwrap().unwrap().get_ref().left, 100);
            }

            #[tokio::test]
            async fn hyper() {
                let (listener, url) = listen().await;
                tokio::spawn(async move {
                    let io = TokioIo::new(listener.accept().await.unwrap().0);
                    let service = TowerToHyperService::new($layer.layer(app()));
                    ::hyper::server::conn::http1::Builder::new().serve_connection(io, service).await
                });
                let call = tokio::spawn(async {
                    let request = Request::get(url).body(Body::empty()).unwrap();
                    text($layer.layer(client()).oneshot(request).await.unwrap()).await
                });
                assert_eq!(call.await.unwrap(), "ok");
            }
        }
    )*};
}

fits_everywhere! {
    rate_limit: RateLimitLayer::new(Rate::per_second(100));
    concurrency: ConcurrencyLayer::new(8);
    load_shed: LoadShedLayer::new();
    circuit_breaker: CircuitBreakerLayer::new();
    bandwidth: BandwidthLayer::builder().download(ByteRate::bytes_per_second(1 << 20)).build().unwrap();
    all_four: (
        RateLimitLayer::new(Rate::per_second(100)),
        ConcurrencyLayer::new(8),
        LoadShedLayer::new(),
        CircuitBreakerLayer::new(),
    );
}

#[tokio::test]
async fn a_guarded_tonic_service_keeps_its_name() {
    let (incoming, channel) = grpc_ends().await;
    let service = ConcurrencyLayer::new(8).layer(StockServer::new(Warehouse));
    tokio::spawn(Server::builder().add_service(service).serve_with_incoming(incoming));
    assert!(StockClient::new(channel).check(Item::default()).await.is_ok());
}

#[tokio::test]
async fn errors_fit_any_service_inside_a_spawned_task() {
    let results = tokio::spawn(async {
        let service = ServiceBuilder::new()
            .layer(RateLimitLayer::new(Rate::per_day(1)).errors())
            .layer(ConcurrencyLayer::new(8).errors())
            .layer(LoadShedLayer::new().errors())
            .layer(CircuitBreakerLayer::new().errors())
            .service(service_fn(|n: u32| async move { Ok::<_, BoxError>(n + 1) }));
        let results = [service.clone().oneshot(1).await, service.oneshot(1).await];
        results.map(|result| result.map_err(|error| error.flatten().flatten().flatten()))
    });
    let [first, second] = results.await.unwrap();
    assert_eq!(first.unwrap(), 2);
    assert_eq!(second.unwrap_err().refusal().unwrap().reason(), Reason::RateLimited);
}

#[tokio::test]
async fn a_layer_over_boxed_errors_fits_inside_a_spawned_task() {
    let call = tokio::spawn(async {
        let service = ServiceBuilder::new()
            .layer(CircuitBreakerLayer::new())
            .timeout(seconds(30))
            .service(app());
        service.oneshot(Request::new(Body::empty())).await.unwrap().status()
    });
    assert_eq!(call.await.unwrap(), 200);
}

#[tokio::test]
async fn http_errors_fit_an_error_handler() {
    let teapot = HandleErrorLayer::new(|_: BoxError| async { StatusCode::IM_A_TEAPOT });
    let boxed = ServiceBuilder::new().layer(teapot).map_err(BoxError::from);
    let app = app().layer(boxed.layer(ConcurrencyLayer::new(0).http_errors()));
    assert_eq!(fetch(serve(app).await).await.status(), 418);
}

#[test]
fn layers_and_services_have_short_names() {
    #[derive(Clone, Debug)]
    struct State {
        _layer: RateLimitLayer,
        service: RateLimit<Concurrency<LoadShed<CircuitBreak<()>>>>,
    }
    let layer = RateLimitLayer::new(Rate::per_second(1));
    let layers =
        (layer.clone(), ConcurrencyLayer::new(1), LoadShedLayer::new(), CircuitBreakerLayer::new());
    let state = State { _layer: layer, service: layers.layer(()) };
    assert_eq!(size_of_val(&state.service), 4 * size_of::<(usize, u64)>());
}
