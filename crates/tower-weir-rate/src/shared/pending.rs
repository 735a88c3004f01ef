//! A request that waits for the store's answer, and then for its turn.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::oneshot;
use tower_weir_core::{Nanos, Refusal};

use super::admit::Claim;
use super::{SharedLimiter, Step};
use crate::Standing;
use crate::limiter::Receipt;
use crate::limiter::{Decision, refusal_for};

/// Set in the time of a charge that the store holds, as against this instance's share.
const IN_STORE: Nanos = 1 << 63;

#[inline]
pub(super) fn receipt(cost: u64, at: Nanos) -> Receipt {
    Receipt { cost, at: at | IN_STORE }
}

/// The store's time of a charge, if the store holds it.
pub(super) fn store_time(charge: Receipt) -> Option<Nanos> {
    (charge.at & IN_STORE != 0).then_some(charge.at & !IN_STORE)
}

/// What the store said to one caller.
#[derive(Clone, Copy, Debug)]
pub(super) enum Reply {
    Granted(Turn),
    Refused { wait: Nanos },
    Standing(Standing),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Turn {
    pub(super) cost: u64,
    pub(super) at: Nanos,
    pub(super) wait: Nanos,
}

impl Turn {
    pub(super) fn unused(self) -> Step {
        let Self { cost, at, wait } = self;
        if wait == 0 { Step::Refund { cost, at } } else { Step::Leave { cost, at } }
    }
}

pub(crate) enum Asked {
    /// This instance has decided by itself.
    Here(Decision),
    Store(Pending),
}

impl Asked {
    pub(crate) async fn verdict(self) -> Result<Receipt, Refusal> {
        match self {
            Self::Here(taken) => taken.verdict().await,
            Self::Store(mut pending) => pending.verdict().await,
        }
    }
}

/// One that may be delayed holds a place in the queue. Dropping it gives back what the store grants.
pub(crate) struct Pending {
    limiter: Arc<SharedLimiter>,
    claim: Claim,
    reply: oneshot::Receiver<Reply>,
    /// The turn that it is waiting for.
    awaited: Option<Turn>,
}

impl Pending {
    pub(super) fn new(
        limiter: Arc<SharedLimiter>,
        claim: Claim,
        reply: oneshot::Receiver<Reply>,
    ) -> Self {
        if claim.longest_wait > 0 {
            limiter.waiting.fetch_add(1, Relaxed);
        }
        Self { limiter, claim, reply, awaited: None }
    }

    async fn verdict(&mut self) -> Result<Receipt, Refusal> {
        // The rare waits are boxed, to keep every request's future small.
        match (&mut self.reply).await {
            Ok(Reply::Granted(turn)) => {
                if turn.wait > 0 {
                    Box::pin(self.wait_for(turn)).await;
                }
                Ok(receipt(turn.cost, turn.at))
            }
            // A batch that came in the same answer may have taken the last units.
            Ok(Reply::Refused { wait }) => {
                self.limiter.draw(self.claim).ok_or_else(|| refusal_for(Some(wait)))
            }
            Ok(Reply::Standing(_)) | Err(_) => {
                Box::pin(self.limiter.after_silence(self.claim).verdict()).await
            }
        }
    }

    async fn wait_for(&mut self, turn: Turn) {
        let reporter = self.limiter.member().reporter();
        reporter.record_delayed();
        if !reporter.is_shadow() {
            self.awaited = Some(turn);
            tokio::time::sleep(Duration::from_nanos(turn.wait)).await;
            self.awaited = None;
        }
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if self.claim.longest_wait > 0 {
            self.limiter.waiting.fetch_sub(1, Relaxed);
        }
        self.reply.close();
        if let Ok(Reply::Granted(turn)) = self.reply.try_recv() {
            self.awaited = Some(turn);
        }
        if let Some(turn) = self.awaited {
            self.limiter.amend(self.claim.key, turn.unused());
        }
    }
}
