//! A request that waits in a key's queue.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tower_weir_core::key::KeyId;
use tower_weir_core::{Nanos, Refusal};

use super::wait_queue::WaitNode;
use super::{Acquire, Counts, Limiter, Receipt, refusal_for};

/// No task drives a queue: the first waiter's timer does. In case that waiter's future is no longer
/// being polled, the others also wake this long after it was due.
const BACKSTOP: Nanos = 1_000_000_000;

/// Dropping it leaves the queue, and refunds the request if it had just been admitted.
pub(crate) struct Waiter {
    counts: Arc<Counts>,
    key: KeyId,
    node: Arc<WaitNode>,
    enqueued_at: Nanos,
    expected_wait: Nanos,
    has_answered: bool,
}

impl Waiter {
    #[inline(never)]
    pub(super) fn enqueue(limiter: &Limiter, request: Acquire<'_>) -> Result<Self, Refusal> {
        let counts = &limiter.counts;
        limiter.with_shard(request.key, |shard, now| {
            let expected_wait = shard.acceptable_wait(request, now)?;
            if counts.waiting.fetch_add(1, Relaxed) >= limiter.bounds.max_queue {
                counts.waiting.fetch_sub(1, Relaxed);
                return Err(refusal_for(Some(expected_wait)));
            }
            Ok(Self {
                counts: counts.clone(),
                key: request.key,
                node: shard.enqueue(request, now),
                enqueued_at: now,
                expected_wait,
                has_answered: false,
            })
        })
    }

    pub(crate) fn expected_wait(&self) -> Duration {
        Duration::from_nanos(self.expected_wait)
    }

    pub(crate) async fn wait(mut self) -> Result<Receipt, Refusal> {
        let Self { counts, key, node, .. } = &self;
        let expected_at = self.enqueued_at.saturating_add(self.expected_wait);
        loop {
            let (now, next_due, is_first) = counts.with_shard(*key, |shard, now| {
                (now, shard.serve_queue(*key, now), shard.is_first(*key, node))
            });
            if let Some(verdict) = node.verdict.get().cloned() {
                self.has_answered = true;
                return verdict;
            }
            if now >= node.deadline {
                return Err(refusal_for(Some(next_due.saturating_sub(now))));
            }
            let wake_at = match is_first {
                true => next_due,
                false if now < expected_at => expected_at,
                false => next_due.saturating_add(BACKSTOP),
            };
            let sleep = Duration::from_nanos(wake_at.min(node.deadline).saturating_sub(now));
            // Whether it is notified or times out, it looks at the queue again.
            _ = tokio::time::timeout(sleep, node.changed.notified()).await;
        }
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.counts.waiting.fetch_sub(1, Relaxed);
        if !self.has_answered {
            self.counts.with_shard(self.key, |shard, now| shard.cancel(self.key, &self.node, now));
        }
    }
}
