//! The backend as a service on tokio's time.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, timeout_at};

use super::backend::Backend;
use super::scenario::{Mix, Scenario, Size};
use super::traffic::{Job, Task};

#[derive(Debug)]
struct Jobs {
    backend: Backend,
    callers: HashMap<usize, oneshot::Sender<()>>,
    accepted: usize,
}

#[derive(Debug)]
pub(crate) struct Server {
    scenario: Scenario,
    size: Size,
    start: Instant,
    jobs: Mutex<Jobs>,
    changed: Notify,
}

impl Server {
    pub(crate) fn new(scenario: Scenario, size: Size) -> Arc<Self> {
        let backend = Backend::new(scenario.kind, size.workers);
        let jobs = Mutex::new(Jobs { backend, callers: HashMap::new(), accepted: 0 });
        Arc::new(Self { scenario, size, start: Instant::now(), jobs, changed: Notify::new() })
    }

    /// Seconds since the scenario began.
    pub(crate) fn now(&self) -> f64 {
        self.start.elapsed().as_secs_f64()
    }

    pub(crate) fn instant(&self, seconds: f64) -> Instant {
        self.start + Duration::from_secs_f64(seconds)
    }

    pub(crate) async fn answer(&self, job: Job) -> StatusCode {
        match job.task {
            Task::HealthCheck => {}
            Task::LongPoll => sleep(Duration::from_secs_f64(5.0 * self.size.stretch)).await,
            Task::Fail => return StatusCode::INTERNAL_SERVER_ERROR,
            Task::Work(work) => match self.accept(work, job.shard) {
                Some(done) => done.await.expect("the backend outlives its callers"),
                None => return StatusCode::INTERNAL_SERVER_ERROR,
            },
        }
        StatusCode::OK
    }

    fn accept(&self, work: f64, shard: usize) -> Option<oneshot::Receiver<()>> {
        let Jobs { backend, callers, accepted } = &mut *self.finish_due();
        if self.scenario.mix == Mix::FailsWhenFull && backend.jobs() >= 4 * self.size.workers {
            return None;
        }
        let (sender, receiver) = oneshot::channel();
        *accepted += 1;
        callers.insert(*accepted, sender);
        let present = |time: f64| self.scenario.present_at(time / self.size.stretch);
        backend.accept(self.now(), *accepted, work, shard, present);
        self.changed.notify_one();
        Some(receiver)
    }

    /// Answers jobs as they end, for ever. The model keeps exact time, so tokio's millisecond steps
    /// delay answers but cost no capacity.
    pub(crate) async fn work(self: Arc<Self>) {
        loop {
            let next_end = self.finish_due().backend.next_end().unwrap_or(self.now() + 1.0);
            _ = timeout_at(self.instant(next_end + 1e-6), self.changed.notified()).await;
        }
    }

    fn finish_due(&self) -> parking_lot::MutexGuard<'_, Jobs> {
        let (mut jobs, now) = (self.jobs.lock(), self.now());
        while let Some(job) = jobs.backend.finish(now) {
            // The caller may have left.
            _ = jobs.callers.remove(&job).map(|caller| caller.send(()));
        }
        jobs
    }
}
