//! Polling a future again at once when it wakes itself.
//!
//! A connection's driver and its pump share a task and wake each other twice in each round trip.
//! Left to tokio, each of those sends the task to the back of the queue and rouses another thread.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::AcqRel};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::task::AtomicWaker;

/// After this many polls in a row, other tasks have their turn.
const MOST_POLLS: usize = 4;

const POLLING: u8 = 1;
const WOKEN: u8 = 2;

#[derive(Default)]
struct Relay {
    state: AtomicU8,
    task: AtomicWaker,
}

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.state.fetch_or(WOKEN, AcqRel) & POLLING == 0 {
            self.task.wake();
        }
    }
}

pub(super) async fn eagerly<T>(future: impl Future<Output = T>) -> T {
    let (mut future, relay) = (pin!(future), Arc::new(Relay::default()));
    let waker = Waker::from(relay.clone());
    poll_fn(|task| {
        relay.task.register(task.waker());
        for _ in 0..MOST_POLLS {
            relay.state.swap(POLLING, AcqRel);
            let poll = future.as_mut().poll(&mut Context::from_waker(&waker));
            if poll.is_ready() || relay.state.swap(0, AcqRel) & WOKEN == 0 {
                return poll;
            }
        }
        task.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}
