//! The resources as a tower service, on tokio's time.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{self, BoxFuture, FutureExt};
use http::{Response, StatusCode};
use http_body::Frame;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, timeout_at};
use tower::Service;

use crate::resource::Resource;
use crate::workload::Call;

/// A request to the simulated service. Its body is the call, which no layer can see into.
pub type Request = http::Request<Call>;

/// The status with which a full resource rejects a call.
pub(crate) const REJECTED: StatusCode = StatusCode::BAD_GATEWAY;

#[derive(Debug)]
struct Jobs {
    resources: Vec<Resource>,
    callers: HashMap<usize, oneshot::Sender<()>>,
    accepted: usize,
}

/// The simulated service. Dropping a call's future does not stop its work.
#[derive(Clone, Debug)]
pub struct Server {
    start: Instant,
    jobs: Arc<Mutex<Jobs>>,
    changed: Arc<Notify>,
}

impl Server {
    pub(crate) fn new(resources: Vec<Resource>) -> Self {
        let jobs = Jobs { resources, callers: HashMap::new(), accepted: 0 };
        Self { start: Instant::now(), jobs: Arc::new(Mutex::new(jobs)), changed: Arc::default() }
    }

    /// Seconds since the simulation began.
    pub(crate) fn now(&self) -> f64 {
        self.start.elapsed().as_secs_f64()
    }

    pub(crate) fn instant(&self, seconds: f64) -> Instant {
        self.start + Duration::from_secs_f64(seconds)
    }

    /// Answers jobs as they end, for ever. The models keep exact time, so tokio's millisecond steps
    /// delay answers but cost no capacity.
    pub(crate) async fn work(self) {
        loop {
            let events =
                self.finish_due().resources.iter().map(Resource::next_event).reduce(f64::min);
            match events.filter(|next| next.is_finite()) {
                Some(next) => {
                    _ = timeout_at(self.instant(next + 1e-6), self.changed.notified()).await;
                }
                None => self.changed.notified().await,
            }
        }
    }

    /// Starts a call's work, and returns a future for its end. A full resource gives `None`.
    fn accept(&self, call: &Call) -> Option<BoxFuture<'static, ()>> {
        let Some(resource) = call.resource else {
            return Some(sleep(Duration::from_secs_f64(call.work)).boxed());
        };
        let Jobs { resources, callers, accepted } = &mut *self.finish_due();
        *accepted += 1;
        resources[resource].accept(self.now(), *accepted, call.work).then(|| {
            let (sender, receiver) = oneshot::channel();
            callers.insert(*accepted, sender);
            self.changed.notify_one();
            receiver.map(drop).boxed()
        })
    }

    fn finish_due(&self) -> MutexGuard<'_, Jobs> {
        let mut jobs = self.jobs.lock();
        let Jobs { resources, callers, .. } = &mut *jobs;
        let now = self.now();
        for resource in resources {
            while let Some(job) = resource.finish(now) {
                // The caller may have left.
                _ = callers.remove(&job).map(|caller| caller.send(()));
            }
        }
        jobs
    }
}

impl Service<Request> for Server {
    type Response = Response<UnsyncBoxBody<Bytes, Infallible>>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let call = request.body();
        let respond = |status, body| {
            let mut response = Response::new(body);
            *response.status_mut() = status;
            Ok(response)
        };
        let Some(work) = self.accept(call) else {
            return future::ready(respond(REJECTED, UnsyncBoxBody::default())).boxed();
        };
        if call.streams && !call.fails {
            let frames = work.map(|()| Ok(Frame::data(Bytes::new()))).into_stream();
            let body = StreamBody::new(frames).boxed_unsync();
            return future::ready(respond(StatusCode::OK, body)).boxed();
        }
        let status = if call.fails { StatusCode::INTERNAL_SERVER_ERROR } else { StatusCode::OK };
        work.map(move |()| respond(status, UnsyncBoxBody::default())).boxed()
    }
}
