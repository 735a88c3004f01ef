//! Where requests gather until a task sends them on.

use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};
use tower_weir_rate::shared::{Batcher, StoreRequest, SubmitError};

use crate::call::{Call, Work};

pub(crate) struct Queue {
    contents: Mutex<Contents>,
    /// Cleared only under the lock, so that nothing is left in a closed queue.
    is_open: AtomicBool,
    /// The requests that have been sent and not answered.
    in_flight: AtomicUsize,
    max_pending: usize,
    timeout: Duration,
    arrival: Notify,
}

#[derive(Default)]
struct Contents {
    batcher: Batcher,
    /// The requests in `batcher`.
    requests: usize,
    /// Their deadline. It is set when the task first sees them, so that time in which the app's
    /// runtime stood still is not held against Redis.
    deadline: Option<Instant>,
    calls: Vec<Call>,
}

impl Queue {
    /// An open queue.
    pub(crate) fn new(max_pending: usize, timeout: Duration) -> Self {
        Self {
            contents: Mutex::default(),
            is_open: true.into(),
            in_flight: 0.into(),
            max_pending,
            timeout,
            arrival: Notify::new(),
        }
    }

    /// Adds a request, to be batched with the others for its key.
    pub(crate) fn submit(&self, request: StoreRequest<'_>) -> Result<(), SubmitError> {
        let mut contents = self.contents.lock();
        self.check_room(&contents)?;
        contents.batcher.push(request);
        contents.requests += 1;
        if contents.requests == 1 {
            drop(contents);
            self.arrival.notify_one();
        }
        Ok(())
    }

    /// Adds a whole call, or tells its callers that it did not run.
    pub(crate) fn push(&self, call: Call) {
        let mut contents = self.contents.lock();
        if self.check_room(&contents).is_ok() {
            contents.calls.push(call);
            drop(contents);
            self.arrival.notify_one();
        } else {
            drop(contents);
            call.not_run();
        }
    }

    fn check_room(&self, contents: &Contents) -> Result<(), SubmitError> {
        let pending = contents.requests + contents.calls.len() + self.in_flight.load(Relaxed);
        if !self.is_open() {
            Err(SubmitError::Down)
        } else if pending >= self.max_pending {
            Err(SubmitError::Full)
        } else {
            Ok(())
        }
    }

    /// Waits until something has come since the last such wait, and gives the earliest deadline.
    pub(crate) async fn arrival(&self) -> Instant {
        self.arrival.notified().await;
        let latest = Instant::now() + self.timeout;
        let contents = &mut *self.contents.lock();
        if contents.requests > 0 {
            contents.deadline.get_or_insert(latest);
        }
        let deadlines = contents.calls.iter().map(|call| call.options.deadline);
        deadlines.chain(contents.deadline).fold(latest, Instant::min)
    }

    /// Empties it. All batches come as one call, which is yet to be split.
    pub(crate) fn take(&self) -> Vec<Call> {
        let contents = &mut *self.contents.lock();
        let mut calls = std::mem::take(&mut contents.calls);
        let deadline = contents.deadline.take().unwrap_or_else(|| Instant::now() + self.timeout);
        if std::mem::take(&mut contents.requests) > 0 {
            calls.push(Call::new(Work::Limits(contents.batcher.take()), deadline));
        }
        calls
    }

    pub(crate) fn set_in_flight(&self, requests: usize) {
        self.in_flight.store(requests, Relaxed);
    }

    pub(crate) fn is_open(&self) -> bool {
        self.is_open.load(Relaxed)
    }

    pub(crate) fn open(&self) {
        self.is_open.store(true, Relaxed);
    }

    /// Fails what it holds, and all that comes until it is opened.
    pub(crate) fn close(&self) {
        let contents = self.contents.lock();
        self.is_open.store(false, Relaxed);
        drop(contents);
        self.set_in_flight(0);
        self.take().into_iter().for_each(Call::not_run);
    }

    /// Runs `connecting`. Requests wait for it, but no longer than they would for a reply.
    pub(crate) async fn hold_during<T>(&self, connecting: impl Future<Output = T>) -> T {
        let close_when_overdue = async {
            let mut deadline = Instant::now() + self.timeout;
            while let Ok(earliest) = timeout_at(deadline, self.arrival()).await {
                deadline = deadline.min(earliest);
            }
            self.close();
            std::future::pending::<Infallible>().await
        };
        let output = tokio::select! {
            biased;
            output = connecting => output,
            never = close_when_overdue => match never {},
        };
        // The wait above used up the notice of what is in the queue.
        self.arrival.notify_one();
        output
    }
}
