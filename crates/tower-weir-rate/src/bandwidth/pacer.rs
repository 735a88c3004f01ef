//! Pacing one body: it takes its bytes from a limiter that it shares with the key's other bodies.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use tower_weir_core::key::KeyId;
use tower_weir_core::{Clock, Nanos, Pace, Refusal, Reporter};

use crate::limiter::{Acquire, Bounds, Decision, Limiter, Receipt};
use crate::{ByteRate, Limit, Limits};

/// The seconds of traffic that may go at once. It makes up for late timers, and adds only 0.5% to
/// ten seconds of traffic.
const BURST_SECONDS: f64 = 0.05;
/// Bodies take turns, round robin, to send a *quantum*: this many seconds of traffic, up to
/// `MAX_QUANTUM` bytes.
const QUANTUM_SECONDS: f64 = 0.002;
const MAX_QUANTUM: u64 = 256 << 10;

/// The limit on one direction. It outlives a reload, so that bodies under way get the new speed.
#[derive(Debug)]
pub(super) struct Link {
    pub(super) limiter: Limiter,
    /// In bytes, or 0 for no limit.
    quantum: AtomicU64,
    /// Held while the speed changes, so that the quantum and the limits end up agreeing.
    changing: Mutex<()>,
}

impl Link {
    /// `old`, unless only one of the two has keys. A new link has no limit until it is given one.
    pub(super) fn replacing(
        old: Option<&Arc<Self>>,
        max_keys: Option<usize>,
        clock: &Clock,
    ) -> Arc<Self> {
        let kept = old.filter(|old| old.limiter.has_keys() == max_keys.is_some());
        kept.cloned().unwrap_or_else(|| {
            let bounds = Bounds { max_keys, max_queue: usize::MAX };
            let limiter = Limiter::new(Limits::default(), bounds, clock);
            Arc::new(Self { limiter, quantum: 0.into(), changing: Mutex::new(()) })
        })
    }

    pub(super) fn set_speed(&self, speed: Option<ByteRate>) {
        let limit = |speed: ByteRate| {
            Limit::token_bucket(speed.rate()).burst(bytes_in(BURST_SECONDS, speed))
        };
        let quantum = speed.map_or(0, |speed| bytes_in(QUANTUM_SECONDS, speed).min(MAX_QUANTUM));
        let _one_at_a_time = self.changing.lock();
        self.quantum.store(quantum, Relaxed);
        self.limiter.set_limits(speed.into_iter().map(limit).collect());
    }

    pub(super) fn is_limited(&self) -> bool {
        self.quantum.load(Relaxed) > 0
    }
}

fn bytes_in(seconds: f64, speed: ByteRate) -> u64 {
    ((speed.rate().as_per_second() * seconds) as u64).max(1)
}

type Refill = Pin<Box<dyn Future<Output = Result<Receipt, Refusal>> + Send>>;

/// Takes one quantum at a time whatever the size of the body's frames, so that bodies share fairly.
pub(super) struct Pacer {
    link: Arc<Link>,
    key: KeyId,
    /// Taken once the body has been reported as delayed.
    reporter: Option<Arc<Reporter>>,
    /// The bytes that have been charged and not yet sent.
    credit: Receipt,
    sent: u64,
    /// The wait for more credit. The lock is never taken: it only makes the pacer `Sync`.
    refill: Mutex<Option<Refill>>,
}

impl Pacer {
    pub(super) fn new(link: Arc<Link>, key: KeyId, reporter: Arc<Reporter>) -> Self {
        let refill = Mutex::new(None);
        Self { link, key, reporter: Some(reporter), credit: Receipt::NONE, sent: 0, refill }
    }
}

impl Pace for Pacer {
    fn poll_credit(&mut self, cx: &mut Context<'_>, ready: usize) -> Poll<usize> {
        while self.credit.cost == 0 {
            // A refill is refused only if the speed fell meanwhile. The next will ask for less.
            if let Some(refill) = self.refill.get_mut() {
                self.credit = ready!(refill.as_mut().poll(cx)).unwrap_or(Receipt::NONE);
                *self.refill.get_mut() = None;
                continue;
            }
            let quantum = self.link.quantum.load(Relaxed);
            if quantum == 0 {
                return Poll::Ready(ready);
            }
            // A short body, or a stream of rare events, takes no more ahead than it has sent.
            let cost = quantum.min(self.sent.max(ready as u64));
            let acquire = Acquire { key: self.key, cost, max_wait: Some(Nanos::MAX), limits: None };
            match self.link.limiter.acquire(acquire) {
                Decision::Admitted(receipt) => self.credit = receipt,
                later => {
                    if let Some(reporter) = self.reporter.take() {
                        let layer = reporter.name();
                        tracing::debug!(target: "tower_weir", layer, sent = self.sent, "pacing a body");
                        reporter.record_delayed();
                    }
                    *self.refill.get_mut() = Some(Box::pin(later.verdict()));
                }
            }
        }
        Poll::Ready(self.credit.cost as usize)
    }

    fn spend(&mut self, bytes: usize) {
        self.credit.spend(bytes as u64);
        self.sent += bytes as u64;
    }
}

impl Drop for Pacer {
    fn drop(&mut self) {
        self.link.limiter.settle(self.key, self.credit, 0);
    }
}
