//! Buying one body's bytes from a shared limiter.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use tower_weir_core::key::KeyId;
use tower_weir_core::{Clock, Nanos, Pace, Refusal, Reporter};

use crate::limiter::{Ask, Limiter, Taken};
use crate::{ByteRate, Charge, Limit, Limits};

/// The seconds of traffic that may go at once. It covers late timers, and is 0.5% of ten seconds.
const BURST: f64 = 0.05;
/// Streams take turns at this many seconds of traffic, or `LARGEST_TURN` bytes.
const TURN: f64 = 0.002;
const LARGEST_TURN: u64 = 256 << 10;

/// The limit on one direction.
#[derive(Debug)]
pub(super) struct Channel {
    pub(super) limiter: Arc<Limiter>,
    /// The bytes of one turn, or 0 for no limit.
    turn: AtomicU64,
    /// Keeps the turn and the limits of one speed together.
    changing: Mutex<()>,
}

impl Channel {
    pub(super) fn new(
        old: Option<&Arc<Self>>,
        speed: Option<ByteRate>,
        max_keys: Option<usize>,
        clock: &Clock,
    ) -> Arc<Self> {
        let limiter =
            Limiter::replacing(old.map(|old| &old.limiter), limits(speed), max_keys, clock);
        limiter.set_queue(usize::MAX);
        let kept = old.filter(|old| Arc::ptr_eq(&old.limiter, &limiter)).cloned();
        let channel = kept.unwrap_or_else(|| {
            Arc::new(Self { limiter, turn: 0.into(), changing: Mutex::new(()) })
        });
        channel.set(speed);
        channel
    }

    pub(super) fn set(&self, speed: Option<ByteRate>) {
        let turn = speed.map_or(0, |speed| bytes_in(TURN, speed).min(LARGEST_TURN));
        let _one_at_a_time = self.changing.lock();
        self.turn.store(turn, Relaxed);
        self.limiter.set_limits(limits(speed));
    }

    pub(super) fn is_limited(&self) -> bool {
        self.turn.load(Relaxed) > 0
    }
}

fn bytes_in(seconds: f64, speed: ByteRate) -> u64 {
    ((speed.rate().as_per_second() * seconds) as u64).max(1)
}

fn limits(speed: Option<ByteRate>) -> Limits {
    let limit = |speed: ByteRate| Limit::token_bucket(speed.rate()).burst(bytes_in(BURST, speed));
    Vec::from_iter(speed.map(limit)).into()
}

type Purchase = Pin<Box<dyn Future<Output = Result<Charge, Refusal>> + Send>>;

/// Buys in equal turns whatever the size of the body's frames, which is what makes sharing fair.
pub(super) struct Pacer {
    channel: Arc<Channel>,
    key: KeyId,
    /// Taken once the body has been reported as delayed.
    reporter: Option<Arc<Reporter>>,
    /// What is bought and not yet sent.
    credit: Charge,
    sent: u64,
    /// The lock is never taken: it only makes the pacer `Sync`.
    purchase: Mutex<Option<Purchase>>,
}

impl Pacer {
    pub(super) fn new(channel: Arc<Channel>, key: KeyId, reporter: Arc<Reporter>) -> Self {
        let (credit, purchase) = (Charge::NONE, Mutex::new(None));
        Self { channel, key, reporter: Some(reporter), credit, sent: 0, purchase }
    }
}

impl Pace for Pacer {
    fn poll_credit(&mut self, cx: &mut Context<'_>, ready: usize) -> Poll<usize> {
        while self.credit.cost() == 0 {
            // A purchase is refused only if the speed fell meanwhile. The next will be smaller.
            if let Some(purchase) = self.purchase.get_mut() {
                self.credit = ready!(purchase.as_mut().poll(cx)).unwrap_or(Charge::NONE);
                *self.purchase.get_mut() = None;
                continue;
            }
            let turn = self.channel.turn.load(Relaxed);
            if turn == 0 {
                return Poll::Ready(ready);
            }
            // A short body, or a stream of rare events, buys no more ahead than it has used.
            let cost = turn.min(self.sent.max(ready as u64));
            let ask = Ask { key: self.key, cost, longest_wait: Some(Nanos::MAX) };
            match self.channel.limiter.take(ask) {
                Taken::Now(charge) => self.credit = charge,
                later => {
                    self.reporter.take().inspect(|reporter| reporter.record_delayed());
                    *self.purchase.get_mut() = Some(Box::pin(later.verdict()));
                }
            }
        }
        Poll::Ready(self.credit.cost() as usize)
    }

    fn spend(&mut self, bytes: usize) {
        self.credit.cover(bytes as u64);
        self.sent += bytes as u64;
    }
}

impl Drop for Pacer {
    fn drop(&mut self) {
        self.channel.limiter.settle(self.key, self.credit, 0);
    }
}
