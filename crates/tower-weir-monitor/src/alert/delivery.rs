//! Delivers a webhook's alerts in order, retrying transient failures with exponential backoff.

use std::time::Duration;

use bytes::Bytes;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::{RecvError, TryRecvError};
use tokio::time::{sleep, timeout};

use super::{Alert, WebhookFormat};
use crate::event_log::EventLog;

pub(super) const TOO_SLOW: &str = "too many were waiting";

const MAX_ATTEMPTS: u32 = 10;
const TIMEOUT: Duration = Duration::from_secs(10);
const MIN_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(60);

pub(super) struct Failure {
    /// Never holds the URL.
    pub(super) cause: String,
    /// The shortest wait before a retry. `None` marks a permanent failure.
    pub(super) retry_after: Option<Duration>,
}

impl Failure {
    pub(super) fn transient(cause: String) -> Self {
        Self { cause, retry_after: Some(Duration::ZERO) }
    }
}

pub(super) async fn run<F: Future<Output = Result<(), Failure>>>(
    mut backlog: Receiver<Alert>,
    format: WebhookFormat,
    post: impl Fn(Bytes) -> F,
    event_log: &EventLog,
) {
    let receiver = format!("the {} webhook", format.name());
    let lose = |count, cause: &str| event_log.lose_alerts(count, &receiver, cause);
    loop {
        let mut batch = match backlog.recv().await {
            Ok(alert) => vec![alert],
            Err(RecvError::Lagged(count)) => {
                lose(count, TOO_SLOW);
                continue;
            }
            Err(RecvError::Closed) => return,
        };
        while batch.len() < format.alerts_per_post() {
            match backlog.try_recv() {
                Ok(alert) => batch.push(alert),
                Err(TryRecvError::Lagged(count)) => lose(count, TOO_SLOW),
                Err(TryRecvError::Empty | TryRecvError::Closed) => break,
            }
        }
        let body = format.body(&batch);
        if let Err(cause) = post_with_retries(|| post(body.clone()), &receiver).await {
            lose(batch.len() as u64, &cause);
        }
        sleep(format.pause_between_posts()).await;
    }
}

async fn post_with_retries<F: Future<Output = Result<(), Failure>>>(
    post: impl Fn() -> F,
    receiver: &str,
) -> Result<(), String> {
    let mut tries = 0;
    loop {
        let Failure { cause, retry_after } = match timeout(TIMEOUT, post()).await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(failure)) => failure,
            Err(_) => Failure::transient(format!("no answer within {TIMEOUT:?}")),
        };
        let backoff = MIN_BACKOFF * (1 << tries);
        tries += 1;
        let Some(least) = retry_after.filter(|_| tries < MAX_ATTEMPTS) else { return Err(cause) };
        if tries == 1 {
            tracing::warn!(target: "tower_weir", "alerts: will try {receiver} again: {cause}");
        }
        sleep(backoff.max(least).min(MAX_BACKOFF)).await;
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::future::{pending, ready};

    use tokio::time::Instant;

    use super::*;

    /// The seconds at which a receiver that always fails is tried.
    async fn tried_at(retry_after: Option<Duration>) -> Vec<u64> {
        let (start, times) = (Instant::now(), RefCell::new(Vec::new()));
        let post = || {
            times.borrow_mut().push(start.elapsed().as_secs());
            ready(Err(Failure { cause: "no".into(), retry_after }))
        };
        assert_eq!(post_with_retries(post, "it").await, Err("no".into()));
        times.into_inner()
    }

    #[tokio::test(start_paused = true)]
    async fn tries_back_off_and_end() {
        assert_eq!(tried_at(Some(Duration::ZERO)).await, [0, 1, 3, 7, 15, 31, 63, 123, 183, 243]);
        assert_eq!(tried_at(None).await, [0]);
    }

    #[tokio::test(start_paused = true)]
    async fn retry_after_is_honoured_up_to_a_minute() {
        assert_eq!(tried_at(Some(Duration::from_secs(5))).await[..5], [0, 5, 10, 15, 23]);
        assert_eq!(tried_at(Some(Duration::MAX)).await[..3], [0, 60, 120]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_receiver_that_never_answers_is_given_up() {
        assert_eq!(post_with_retries(pending, "it").await, Err("no answer within 10s".into()));
    }
}
