//! A backend with a set number of workers, and ways to call it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response};
use http_body_util::Empty;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tower::util::BoxCloneService;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_weir::concurrency::ConcurrencyBuilder;
use tower_weir::load_shed::LoadShedBuilder;
use tower_weir::{Clock, ConcurrencyLayer, LoadShedLayer, Priority, Reason, Refusal, key};
use tower_weir_tests::millis;

/// A request's body is the time that it needs.
pub(crate) type Job = Request<Duration>;
pub(crate) type Answer = Result<(), Reason>;
type Inner = BoxCloneService<Job, Response<Empty<Bytes>>, Infallible>;

pub(crate) fn job(path: &str, time_ms: u64) -> Job {
    Request::get(path).body(millis(time_ms)).unwrap()
}

pub(crate) fn with_header(mut job: Job, name: &'static str, value: &str) -> Job {
    job.headers_mut().insert(name, value.parse().unwrap());
    job
}

fn priority_by_path(request: &Parts) -> Priority {
    match request.uri.path().split('/').nth(1) {
        Some("critical") => Priority::Critical,
        Some("high") => Priority::High,
        Some("low") => Priority::Low,
        _ => Priority::Normal,
    }
}

pub(crate) fn concurrency(max: usize) -> ConcurrencyBuilder {
    let builder = ConcurrencyLayer::builder(max).clock(Clock::tokio());
    builder.priority(priority_by_path).tenant(key::header("tenant"))
}

pub(crate) fn shedder() -> LoadShedBuilder {
    let builder = LoadShedLayer::builder().clock(Clock::tokio());
    builder.priority(priority_by_path).tenant(key::header("tenant"))
}

/// Workers behind a queue, who finish a job even if its caller has left. Paths that start with
/// `/health` or `/poll` need no worker.
#[derive(Clone)]
pub(crate) struct Backend {
    pub(crate) workers: Arc<Semaphore>,
    started: Arc<Mutex<Vec<String>>>,
}

impl Backend {
    pub(crate) fn new(workers: usize) -> Self {
        Self { workers: Arc::new(Semaphore::new(workers)), started: Arc::default() }
    }

    pub(crate) fn wide() -> Self {
        Self::new(Semaphore::MAX_PERMITS)
    }

    /// The paths of the requests that have reached it, in order.
    pub(crate) fn started(&self) -> Vec<String> {
        self.started.lock().clone()
    }

    pub(crate) fn behind<L, B>(&self, layer: &L) -> App
    where
        L: Layer<Inner>,
        L::Service: Service<Job, Response = Response<B>, Error = Infallible, Future: Send>,
        L::Service: Clone + Send + 'static,
    {
        let backend = self.clone();
        let inner = service_fn(move |job| backend.clone().serve(job)).boxed_clone();
        let answer = |response: Response<B>| {
            response.extensions().get::<Refusal>().map_or(Ok(()), |refusal| Err(refusal.reason()))
        };
        App(layer.layer(inner).map_response(answer).boxed_clone())
    }

    async fn serve(self, job: Job) -> Result<Response<Empty<Bytes>>, Infallible> {
        let (path, time) = (job.uri().path(), *job.body());
        self.started.lock().push(path.into());
        let needs_worker = !path.starts_with("/health") && !path.starts_with("/poll");
        let work = tokio::spawn(async move {
            let _worker = self.workers.acquire_many(needs_worker.into()).await;
            sleep(time).await;
        });
        work.await.unwrap();
        Ok(Response::default())
    }
}

#[derive(Clone)]
pub(crate) struct App(BoxCloneService<Job, Answer, Infallible>);

impl App {
    /// Makes a call. Dropping the future is the caller leaving.
    pub(crate) async fn call(&self, job: Job) -> Answer {
        self.0.clone().oneshot(job).await.unwrap()
    }

    /// Sends a request now. Aborting the task is the caller leaving.
    pub(crate) fn send(&self, job: Job) -> JoinHandle<Answer> {
        let answer = self.0.clone().call(job);
        tokio::spawn(async { answer.await.unwrap() })
    }

    /// Sends `per_ms` requests every millisecond, from callers who wait a second.
    pub(crate) async fn load(
        &self,
        per_ms: f64,
        time: Duration,
        job: impl Fn(u64) -> Job,
    ) -> Tally {
        let (began, mut calls) = (Instant::now(), Vec::new());
        for number in 0..(time.as_millis() as f64 * per_ms).round() as u64 {
            let due = began + millis((number as f64 / per_ms) as u64);
            if due > Instant::now() {
                sleep_until(due).await;
            }
            let (job, start) = (job(number), Instant::now());
            let path = job.uri().path().to_owned();
            let answer = timeout(millis(1000), self.0.clone().oneshot(job));
            calls.push(tokio::spawn(async move {
                let answer = answer.await.ok().map(Result::unwrap);
                Call { path, answer, took: start.elapsed() }
            }));
        }
        sleep_until(began + time).await;
        Tally(calls)
    }
}

pub(crate) struct Call {
    pub(crate) path: String,
    /// `None` if the caller gave up.
    pub(crate) answer: Option<Answer>,
    pub(crate) took: Duration,
}

/// Calls, some of which may still be running.
pub(crate) struct Tally(Vec<JoinHandle<Call>>);

impl Tally {
    pub(crate) async fn calls(self) -> Vec<Call> {
        all(self.0).await
    }
}

pub(crate) async fn all<T>(tasks: impl IntoIterator<Item = JoinHandle<T>>) -> Vec<T> {
    futures_util::future::try_join_all(tasks).await.unwrap()
}

pub(crate) fn answered<'a>(calls: impl IntoIterator<Item = &'a Call>) -> usize {
    calls.into_iter().filter(|call| call.answer == Some(Ok(()))).count()
}

/// The share of the calls to `path` that were answered.
pub(crate) fn share_answered(calls: &[Call], path: &str) -> f64 {
    let to_path = || calls.iter().filter(|call| call.path == path);
    answered(to_path()) as f64 / to_path().count() as f64
}
