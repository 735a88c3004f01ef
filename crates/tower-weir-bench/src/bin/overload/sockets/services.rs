//! Simulated services behind a real axum server, and gunicorn behind `weir proxy`.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::routing::get;
use axum::serve::ListenerExt;
use fastrand::Rng;
use http::{HeaderMap, StatusCode};
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use parking_lot::Mutex;
use tower::{ServiceExt, service_fn};
use tower_weir::LoadShedLayer;
use tower_weir_bench::server::{self, LOAD_CORE, SERVER_CORE};
use tower_weir_bench::table;
use tower_weir_simulator::distribution::{log_normal, next_gap};
use tower_weir_simulator::{
    Attempt, Call, Fate, Id, Instance, Kind, Request, Resource, Server, Workload, play, share,
};

/// The change comes at the first of these times, and the calls end at the second.
const ONSET: f64 = 3.0;
const END: f64 = 19.0;

/// A service, the figure by which it is judged, and the test of that figure.
struct Case {
    name: &'static str,
    workload: Workload,
    figure: fn(&Workload, &[Attempt]) -> f64,
    is_met: fn(f64) -> bool,
}

/// Calls at `rates` a second before the onset and after it, with a mean `work`, from callers who
/// wait a second. `adjust` may change each.
fn calls(
    route: &'static str,
    (before, after): (f64, f64),
    work: f64,
    adjust: impl Fn(Call, &mut Rng) -> Call,
) -> Vec<Call> {
    let mut random = Rng::with_seed(route.len() as u64);
    let mut at = 0.0;
    let next = || {
        at += next_gap(&mut random, if at < ONSET { before } else { after });
        let call = Call::new(at, route, work * log_normal(&mut random, 0.5), 1.0);
        adjust(call, &mut random)
    };
    std::iter::repeat_with(next).take_while(|call| call.at < END).collect()
}

fn workload(kind: Kind, width: usize, instances: usize, mut calls: Vec<Call>) -> Workload {
    calls.sort_by(|a, b| a.at.total_cmp(&b.at));
    Workload { resources: vec![Resource::new(kind, width)], instances, calls }
}

fn goodput(workload: &Workload, attempts: &[Attempt]) -> f64 {
    let in_time =
        attempts.iter().filter(|it| it.fate == Fate::Answered && (ONSET..END).contains(&it.ended));
    let work: f64 = in_time.filter(|it| it.call.resource.is_some()).map(|it| it.call.work).sum();
    work / workload.resources[0].capacity() / (END - ONSET)
}

fn unanswered<'a>(attempts: impl IntoIterator<Item = &'a Attempt>) -> f64 {
    1.0 - share(attempts, Fate::Answered).unwrap_or(1.0)
}

fn bystanders_unanswered(_: &Workload, attempts: &[Attempt]) -> f64 {
    unanswered(attempts.iter().filter(|attempt| attempt.call.resource.is_none()))
}

fn cases() -> [Case; 7] {
    let as_is = |call, _: &mut Rng| call;
    let free = |call| Call { resource: None, ..call };
    let cached = |call: Call, random: &mut Rng| {
        let misses = if call.at < ONSET { 0.1 } else { 0.6 };
        if random.f64() < misses { call } else { Call { work: 0.0, ..free(call) } }
    };
    let beside = [
        calls("/slow", (20.0, 240.0), 0.1, as_is),
        calls("/healthy", (200.0, 200.0), 0.01, |call, _| free(call)),
    ];
    let spread = |call, random: &mut Rng| Call { instance: random.usize(..3), ..call };
    let in_bursts = |call: Call, _: &mut Rng| Call { at: (call.at * 2.0).floor() / 2.0, ..call };
    let patient = |call, _: &mut Rng| Call { patience: 2.0, ..call };
    let slow_or_401 = |call, random: &mut Rng| Call {
        work: if random.f64() < 0.9 { 3.0 } else { 0.0 },
        patience: 10.0,
        ..free(call)
    };
    let none_lost = |name, workload| Case {
        name,
        workload,
        figure: |_, attempts| unanswered(attempts),
        is_met: |lost| lost == 0.0,
    };
    [
        Case {
            name: "a database behind a cache, and the misses rise: goodput",
            workload: workload(Kind::Pool, 4, 1, calls("/item", (800.0, 800.0), 0.025, cached)),
            figure: goodput,
            is_met: |goodput| goodput >= 0.9,
        },
        Case {
            name: "a healthy route beside an overloaded one: not answered",
            workload: workload(Kind::Pool, 8, 1, beside.concat()),
            figure: bystanders_unanswered,
            is_met: |lost| lost == 0.0,
        },
        Case {
            name: "three instances on one backend at three times its capacity: timed out",
            workload: workload(Kind::Pool, 8, 3, calls("/", (100.0, 600.0), 0.04, spread)),
            figure: |_, attempts| share(attempts, Fate::TimedOut).unwrap_or(0.0),
            is_met: |timed_out| timed_out < 0.01,
        },
        none_lost(
            "bursts on a half-idle service: not answered",
            workload(Kind::Pool, 8, 1, calls("/", (200.0, 200.0), 0.02, in_bursts)),
        ),
        none_lost(
            "a batching server at 85% load: not answered",
            workload(Kind::Batching, 32, 1, calls("/", (110.0, 185.0), 0.05, patient)),
        ),
        Case {
            name: "the same at twice its capacity: goodput",
            workload: workload(Kind::Batching, 32, 1, calls("/", (110.0, 436.0), 0.05, patient)),
            figure: goodput,
            is_met: |goodput| goodput >= 0.9,
        },
        none_lost(
            "nine in ten take 3 s and the rest no time, with no limit on capacity: not answered",
            workload(Kind::Pool, 1, 1, calls("/", (100.0, 100.0), 0.0, slow_or_401)),
        ),
    ]
}

/// Prints each service's figure with and without `LoadShedLayer::new()`, and tells whether all are met.
#[tokio::main(flavor = "current_thread")]
pub(crate) async fn services() -> bool {
    rlimit::increase_nofile_limit(u64::MAX).expect("the limit on open files can be read");
    table::start("service | no layer: | tower-weir:");
    let mut all_met = true;
    for Case { name, workload, figure, is_met } in cases() {
        let run = async |is_protected| {
            figure(&workload, &play(&workload, |server| behind_axum(server, is_protected)).await)
        };
        let (bare, ours) = tokio::join!(run(false), run(true));
        all_met &= is_met(ours);
        println!("| {name} | {:.1}% | {:.1}% |", 100.0 * bare, 100.0 * ours);
    }
    all_met
}

/// Serves the simulated service on a socket. A call travels as its number, and waits in a table.
fn behind_axum(server: Server, is_protected: bool) -> Instance {
    let calls = Arc::new(Mutex::new(HashMap::<u64, Call>::new()));
    let sent = calls.clone();
    let handler = get(async move |headers: HeaderMap| {
        let number = headers["x-call"].to_str().ok().and_then(|text| text.parse().ok());
        let call =
            number.and_then(|number| calls.lock().remove(&number)).expect("the call was sent");
        let Ok(response) = server.oneshot(Request::new(call)).await;
        response.status()
    });
    let routes = ["/", "/item", "/slow", "/healthy"].into_iter();
    let app = routes.fold(Router::new(), |app, route| app.route(route, handler.clone()));
    let app = if is_protected { app.layer(LoadShedLayer::new()) } else { app };
    let listener = server::listen().expect("a loopback port is free");
    let address = listener.local_addr().expect("the listener is bound");
    tokio::spawn(
        axum::serve(listener.tap_io(|stream| _ = stream.set_nodelay(true)), app).into_future(),
    );
    client(address, move |call| {
        let number = fastrand::u64(..);
        sent.lock().insert(number, call);
        number.to_string()
    })
}

/// Sends each call over HTTP/1.1, with what `describe` gives in the header `x-call`.
fn client(
    address: SocketAddr,
    describe: impl Fn(Call) -> String + Clone + Send + 'static,
) -> Instance {
    let client = Client::builder(TokioExecutor::new()).build_http();
    let send = move |request: Request| {
        let sent = http::Request::get(format!("http://{address}{}", request.uri()));
        let sent = sent.header("x-call", describe(*request.body())).body(Body::empty());
        let response = client.request(sent.expect("the request is valid"));
        async {
            let Ok(response) = response.await else { return Ok(StatusCode::BAD_GATEWAY) };
            let status = response.status();
            _ = response.into_body().collect().await;
            Ok(status)
        }
    };
    service_fn(send).boxed_clone()
}

/// Eight sync workers, each of which sleeps for as long as the call says.
const APP: &str = "\
import time

def app(environ: dict, start_response) -> list[bytes]:
    time.sleep(float(environ['HTTP_X_CALL']))
    start_response('200 OK', [('Content-Length', '2')])
    return [b'ok']
";

/// Prints gunicorn's goodput alone and behind `weir proxy`, and tells whether that kept 90%.
#[tokio::main(flavor = "current_thread")]
pub(crate) async fn gunicorn(weir: &str) -> bool {
    rlimit::increase_nofile_limit(u64::MAX).expect("the limit on open files can be read");
    let with_id = |call, random: &mut Rng| Call { id: Some(Id::Number(random.u32(..))), ..call };
    let workload = workload(Kind::Pool, 8, 1, calls("/orders", (80.0, 480.0), 0.05, with_id));
    table::start("gunicorn at three times its capacity | goodput: | timed out:");
    let mut kept = 0.0;
    for is_protected in [false, true] {
        let gunicorn = server::Server::start(LOAD_CORE, |command, files, address| {
            command.args(["gunicorn", "--workers=8", &format!("--bind={address}"), "app:app"]);
            std::fs::write(files.join("app.py"), APP)?;
            command.current_dir(files);
            Ok(())
        });
        let gunicorn = gunicorn.expect("gunicorn is installed");
        let proxy = server::Server::start(SERVER_CORE, |command, _, address| {
            command.args([weir, "proxy", &format!("http://{}", gunicorn.address)]);
            command.args(["--listen", &address.to_string()]);
            Ok(())
        });
        let proxy = proxy.expect("weir starts");
        // The workers start after the port opens.
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        let address = if is_protected { proxy.address } else { gunicorn.address };
        let attempts = play(&workload, |_| client(address, |call| call.work.to_string())).await;
        kept = goodput(&workload, &attempts);
        let timed_out = 100.0 * share(&attempts, Fate::TimedOut).unwrap_or(0.0);
        let name = if is_protected { "behind `weir proxy`" } else { "alone" };
        println!("| {name} | {:.1}% | {timed_out:.1}% |", 100.0 * kept);
    }
    kept >= 0.9
}
