//! Handlers that compute and never await, at three times their capacity.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, join_all};
use http_body_util::{BodyExt, Empty};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};
use tonic::transport::Endpoint;
use tower_weir_bench::table;
use tower_weir_examples::stock::{Item, StockClient};
use tower_weir_simulator::distribution::{next_gap, quantile};

use super::servers::Server;

const DEADLINE: Duration = Duration::from_secs(1);
/// Seconds at half load, and then seconds of overload.
const TIMES: (f64, f64) = (1.0, 7.0);

/// Makes one call, and tells whether it was answered rather than refused.
type Call = Box<dyn Fn() -> BoxFuture<'static, bool>>;

struct Outcome {
    answers_per_second: f64,
    /// Seconds, of the calls that were not refused.
    p99: f64,
    timed_out: f64,
}

/// Prints the results, and tells whether 90% of capacity was answered with a p99 under 100 ms.
pub(crate) fn cpu() -> bool {
    type Stack = (&'static str, fn(usize, bool) -> Server, fn(&Server) -> Call);
    let stacks: [Stack; 2] =
        [("axum", Server::axum, http_call), ("tonic", Server::tonic, grpc_call)];
    let client = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .expect("a runtime starts");
    // The other cores are the client's.
    let threads =
        std::thread::available_parallelism().map_or(1, |cores| (cores.get() / 2).clamp(1, 4));
    let mut met = true;
    table::start("server | capacity: | layer | answered, of capacity: | p99: | timed out:");
    for (name, start, connect) in stacks {
        let server = start(threads, false);
        let capacity = client.block_on(async { capacity(&connect(&server), threads).await });
        for protected in [true, false] {
            let server = start(threads, protected);
            let outcome = client.block_on(async { overload(&connect(&server), capacity).await });
            let answered = outcome.answers_per_second / capacity;
            met &= !protected || (answered >= 0.9 && outcome.p99 < 0.1);
            println!(
                "| {name} | {capacity:.0}/s | {} | {:.0}% | {:.0} ms | {:.1}% |",
                if protected { "tower-weir" } else { "none" },
                100.0 * answered,
                1e3 * outcome.p99,
                100.0 * outcome.timed_out,
            );
        }
    }
    met
}

fn http_call(server: &Server) -> Call {
    let client = Client::builder(TokioExecutor::new()).build_http::<Empty<Bytes>>();
    let uri: http::Uri = format!("http://{}/burn", server.address).parse().expect("it is a URI");
    Box::new(move || {
        let response = client.get(uri.clone());
        Box::pin(async {
            // A call that cannot connect was not refused, so it is left to time out.
            let Ok(response) = response.await else { return std::future::pending().await };
            let answered = response.status().is_success();
            response.into_body().collect().await.is_ok() && answered
        })
    })
}

fn grpc_call(server: &Server) -> Call {
    let endpoint =
        Endpoint::from_shared(format!("http://{}", server.address)).expect("it is a URI");
    let clients: Vec<_> = (0..8).map(|_| StockClient::new(endpoint.connect_lazy())).collect();
    Box::new(move || {
        let mut client = clients[fastrand::usize(..clients.len())].clone();
        Box::pin(async move {
            match client.check(Item::default()).await {
                Ok(_) => true,
                Err(status) if status.metadata().contains_key("grpc-retry-pushback-ms") => false,
                Err(_) => std::future::pending().await,
            }
        })
    })
}

/// Answers a second, to a few callers that each wait for the last answer.
async fn capacity(call: &Call, threads: usize) -> f64 {
    let start = Instant::now();
    let caller = async |_| {
        let mut answers = 0.0;
        while start.elapsed() < Duration::from_secs(2) {
            answers += f64::from(call().await);
        }
        answers
    };
    join_all((0..8 * threads).map(caller)).await.iter().sum::<f64>() / start.elapsed().as_secs_f64()
}

async fn overload(call: &Call, capacity: f64) -> Outcome {
    let (calm, overloaded) = TIMES;
    let (start, mut at, mut random) = (Instant::now(), 0.0, fastrand::Rng::with_seed(1));
    let mut calls = JoinSet::new();
    while at < calm + overloaded {
        at += next_gap(&mut random, capacity * if at < calm { 0.5 } else { 3.0 });
        sleep_until(start + Duration::from_secs_f64(at)).await;
        let call = timeout(DEADLINE, call());
        calls.spawn(async move { (at, call.await.ok(), start.elapsed().as_secs_f64()) });
    }
    let mut calls = calls.join_all().await;
    calls.retain(|&(at, ..)| at >= calm);
    let answers =
        calls.iter().filter(|&&(_, fate, ended)| fate == Some(true) && ended < calm + overloaded);
    let served = calls.iter().filter(|(_, fate, _)| *fate != Some(false));
    Outcome {
        answers_per_second: answers.count() as f64 / overloaded,
        p99: quantile(served.map(|(at, _, ended)| ended - at), 0.99),
        timed_out: calls.iter().filter(|(_, fate, _)| fate.is_none()).count() as f64
            / calls.len() as f64,
    }
}
