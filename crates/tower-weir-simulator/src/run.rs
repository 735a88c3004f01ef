//! Sending a workload's calls through a layer.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::{Response, StatusCode};
use http_body::Body;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{sleep_until, timeout};
use tower::util::BoxCloneService;
use tower::{Service, ServiceExt};

use crate::server::{REJECTED, Request, Server};
use crate::workload::{Attempt, Call, Fate, Workload};

/// One copy of the service behind its layer. It gives a response's status once the body has ended.
pub type Instance = BoxCloneService<Request, StatusCode, Infallible>;

/// Erases the type of a [`Server`] behind a layer whose refusals are 503s.
pub fn instance<S, B>(service: S) -> Instance
where
    S: Service<Request, Response = Response<B>, Error = Infallible, Future: Send>,
    S: Clone + Send + 'static,
    B: Body<Data: Send, Error: Send> + Send + 'static,
{
    let read_to_end = async |response: Response<B>| {
        let status = response.status();
        _ = response.into_body().collect().await;
        Ok(status)
    };
    service.and_then(read_to_end).boxed_clone()
}

/// The service with no layer.
pub fn unprotected(server: Server) -> Instance {
    instance(server)
}

/// [Plays](play) a workload in virtual time.
pub fn run(workload: &Workload, protect: impl Fn(Server) -> Instance) -> Vec<Attempt> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().expect("a runtime starts");
    runtime.block_on(play(workload, protect))
}

/// Makes every call of a workload on the present runtime. `protect` makes each instance.
pub async fn play(workload: &Workload, protect: impl Fn(Server) -> Instance) -> Vec<Attempt> {
    let server = Server::new(workload.resources.clone());
    let working = tokio::spawn(server.clone().work());
    let instances: Vec<_> = (0..workload.instances).map(|_| protect(server.clone())).collect();
    let attempts = Arc::new(Mutex::new(Vec::with_capacity(workload.calls.len())));
    let mut callers = JoinSet::new();
    for &call in &workload.calls {
        if call.at > server.now() {
            sleep_until(server.instant(call.at)).await;
        }
        let instance = instances[call.instance].clone();
        let server = server.clone();
        let attempts = attempts.clone();
        callers.spawn(async move {
            for _ in 0..call.attempts {
                let attempt = attempt(instance.clone(), &server, call).await;
                attempts.lock().push(attempt);
                if attempt.fate == Fate::Answered {
                    break;
                }
            }
        });
        while let Some(caller) = callers.try_join_next() {
            caller.expect("the layer does not panic");
        }
    }
    callers.join_all().await;
    working.abort();
    std::mem::take(&mut attempts.lock())
}

async fn attempt(instance: Instance, server: &Server, call: Call) -> Attempt {
    let began = server.now();
    let patience = Duration::from_secs_f64(call.patience);
    let fate = match timeout(patience, instance.oneshot(request(call))).await {
        Ok(Ok(StatusCode::SERVICE_UNAVAILABLE)) => Fate::Refused,
        Ok(Ok(REJECTED)) => Fate::Rejected,
        Ok(Ok(_)) => Fate::Answered,
        Err(_) => Fate::TimedOut,
    };
    Attempt { call, began, ended: server.now(), fate }
}

fn request(call: Call) -> Request {
    let mut request = http::Request::get(call.path());
    if call.tenant > 0 {
        request = request.header("x-tenant", call.tenant);
    }
    if call.is_critical {
        request = request.header("x-priority", "critical");
    }
    if call.sends_timeout {
        request = request.header("grpc-timeout", format!("{:.0}m", 1e3 * call.patience));
    }
    request.body(call).expect("the path and the headers are valid")
}
