//! What outgoing calls inherit from the request that a task is serving.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};

use pin_project_lite::pin_project;
use tokio::task::futures::TaskLocalFuture;

use super::{Deadline, least};
use crate::Priority;

tokio::task_local! {
    static CURRENT: CallContext;
}

/// What a request passes down to the calls that are made for it, and they pass back up.
#[derive(Clone, Debug, Default)]
pub struct CallContext {
    /// When the request's time is up.
    pub deadline: Option<Deadline>,
    /// The request's priority, if it was given one.
    pub priority: Option<Priority>,
    /// Set once an outgoing call has failed for good, so that the request's own caller can be told
    /// not to retry.
    pub retries_exhausted: Option<Arc<AtomicBool>>,
}

impl CallContext {
    /// The context of the running task, which is empty outside any scope.
    pub fn current() -> Self {
        CURRENT.try_with(Self::clone).unwrap_or_default()
    }

    /// Makes this the current context whenever `future` is polled.
    pub fn scope<F: Future>(self, future: F) -> Scoped<F> {
        Scoped { future: CURRENT.scope(self, future) }
    }

    /// Makes this the current context while `call` runs.
    pub fn enter<T>(self, call: impl FnOnce() -> T) -> T {
        CURRENT.sync_scope(self, call)
    }

    /// Notes that an outgoing call has failed for good.
    pub fn note_retries_exhausted(&self) {
        if let Some(exhausted) = &self.retries_exhausted {
            exhausted.store(true, Relaxed);
        }
    }
}

impl Deadline {
    /// The deadline of the request that this task is serving, or of an enclosing
    /// [`scope`](Self::scope).
    pub fn current() -> Option<Self> {
        CURRENT.try_with(|context| context.deadline).ok().flatten()
    }

    /// Makes this the current deadline of `future`, unless the present one is earlier. It bounds
    /// the calls that `future` makes, and does not cancel `future` itself.
    pub fn scope<F: Future>(self, future: F) -> Scoped<F> {
        let context = CallContext::current();
        CallContext { deadline: least(context.deadline, Some(self)), ..context }.scope(future)
    }

    /// Gives `future` the current deadline and priority wherever it runs. A spawned task otherwise
    /// has neither.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tower_weir_core::Deadline;
    /// # #[tokio::main(flavor = "current_thread")] async fn main() {
    /// # Deadline::after(Duration::from_secs(2)).scope(async {
    /// let part_of_the_request = tokio::spawn(Deadline::inherit(async { Deadline::current() }));
    /// assert_eq!(part_of_the_request.await.unwrap(), Deadline::current());
    /// # }).await }
    /// ```
    pub fn inherit<F: Future>(future: F) -> Scoped<F> {
        CallContext::current().scope(future)
    }

    /// Runs `future` with no current deadline or priority, as a spawned task would.
    pub fn detach<F: Future>(future: F) -> Scoped<F> {
        CallContext::default().scope(future)
    }
}

pin_project! {
    /// A future with its own current [`Deadline`] and priority.
    #[derive(Debug)]
    #[must_use = "futures do nothing unless they are awaited"]
    pub struct Scoped<F> {
        #[pin]
        future: TaskLocalFuture<CallContext, F>,
    }
}

impl<F: Future> Future for Scoped<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        self.project().future.poll(cx)
    }
}
