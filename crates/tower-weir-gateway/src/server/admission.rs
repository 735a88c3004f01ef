//! The admission queue: finishing the requests that are under way before starting more.
//!
//! Tasks run in the order in which they are woken. On a saturated thread each response would wait
//! behind thousands of new requests, all of which would then hold buffers and a connection to the
//! upstream. Here they wait unread, and a few start in each round of the event loop.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::{Notify, Semaphore};
use tokio::task::yield_now;
use tokio::time::Instant;

/// The least number of requests that are admitted in one round of the event loop.
const TURNS_PER_ROUND: usize = 32;
/// A slow round of the event loop admits one more request for each such span that it lasted, so that
/// busy streams cannot starve new requests. The span is longer than one request takes to serve, or
/// else admitting more would make the next round slower still.
const TIME_PER_TURN: Duration = Duration::from_micros(50);
/// With a shorter queue than this, parking a connection costs more than it saves.
const LONG_QUEUE: usize = 256;

/// One worker's queue of connections that have a request to start.
pub(super) struct AdmissionQueue {
    turns: Semaphore,
    waiting: AtomicUsize,
    turns_wanted: Notify,
}

impl AdmissionQueue {
    pub(super) fn new() -> Self {
        Self { turns: Semaphore::new(0), waiting: AtomicUsize::new(0), turns_wanted: Notify::new() }
    }

    /// Waits for a turn, first come first served.
    pub(super) async fn admit(&self) {
        if let Ok(turn) = self.turns.try_acquire() {
            return turn.forget();
        }
        self.waiting.fetch_add(1, Relaxed);
        self.turns_wanted.notify_one();
        self.turns.acquire().await.expect("it is never closed").forget();
        self.waiting.fetch_sub(1, Relaxed);
    }

    /// Whether even a hot connection should join the queue between its requests.
    pub(super) fn is_long(&self) -> bool {
        self.waiting.load(Relaxed) > LONG_QUEUE
    }

    /// Hands out the turns, for as long as the worker runs.
    pub(super) async fn run(&self) {
        loop {
            self.turns_wanted.notified().await;
            while self.waiting.load(Relaxed) > 0 {
                let started = Instant::now();
                // The runtime polls its sockets first, and runs the tasks that they wake.
                yield_now().await;
                let earned = started.elapsed().div_duration_f32(TIME_PER_TURN) as usize;
                self.turns.add_permits(earned.min(self.waiting.load(Relaxed)).max(TURNS_PER_ROUND));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use parking_lot::Mutex;
    use tokio::task::JoinSet;

    use super::*;

    const CROWD: usize = 1000;

    /// Sends a crowd through, and gives the order of those who passed in each round.
    async fn rounds(each_takes: Duration) -> Vec<Vec<usize>> {
        let (admission, passed) =
            (Arc::new(AdmissionQueue::new()), Arc::new(Mutex::new(Vec::new())));
        let mut crowd = JoinSet::new();
        for place in 0..CROWD {
            let (admission, passed) = (admission.clone(), passed.clone());
            crowd.spawn(async move {
                admission.admit().await;
                passed.lock().push(place);
            });
        }
        while admission.waiting.load(Relaxed) < CROWD {
            yield_now().await;
        }
        assert!(admission.is_long());
        crowd.spawn(async move { admission.run().await });
        let watching = tokio::spawn(async move {
            let mut rounds: Vec<Vec<_>> = Vec::new();
            while rounds.iter().flatten().count() < CROWD {
                tokio::time::advance(each_takes).await;
                rounds.push(std::mem::take(&mut passed.lock()));
            }
            rounds
        });
        watching.await.unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn a_crowd_starts_in_order_a_few_at_a_time() {
        let rounds = rounds(Duration::ZERO).await;
        assert!(rounds.iter().all(|round| round.len() <= 2 * TURNS_PER_ROUND), "{rounds:?}");
        assert_eq!(rounds.concat(), Vec::from_iter(0..CROWD));
    }

    #[tokio::test(start_paused = true)]
    async fn long_rounds_do_not_starve_the_queue() {
        let rounds = rounds(Duration::from_millis(25)).await;
        assert!(rounds.len() <= 6, "{} rounds", rounds.len());
    }
}
