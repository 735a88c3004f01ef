//! A retry layer's settings, and its budget for each destination.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use http::request::Parts;
use tower_weir_core::{
    Admission, Gauges, Guard, Nanos, Permit, Priority, Reason, Refusal, Reporter, RequestHead,
};

use super::Budget;
use super::backoff::Backoff;
use crate::ThrottleHandle;
use crate::destination::{Destinations, Idle};

/// The retries that a destination's budget holds, as in gRPC's example configuration.
const BUDGET_CAPACITY: u32 = 10;
/// A destination that has had no success earns one retry in this time.
const BUDGET_REFILL: Duration = Duration::from_secs(10);

pub(super) type Predicate = Box<dyn Fn(&Parts) -> bool + Send + Sync>;

pub(super) struct Rules {
    pub(super) tries: u32,
    pub(super) backoff: Backoff,
    pub(super) budget_ratio: f64,
    pub(super) timeout: Option<Duration>,
    pub(super) max_wait: Duration,
    pub(super) max_body_size: usize,
    pub(super) hedge_after: Option<Duration>,
    pub(super) idempotent_if: Vec<Predicate>,
    /// The throttle that the tries pass, if this layer is a part of a `ClientLayer`.
    pub(super) throttle: Option<ThrottleHandle>,
}

impl Rules {
    /// Whether running the request twice has the effect of running it once.
    pub(super) fn is_idempotent(&self, request: &Parts) -> bool {
        let has_key = |name| request.headers.get(name).is_some_and(|key| !key.is_empty());
        request.method.is_idempotent()
            || has_key("idempotency-key")
            || has_key("x-idempotency-key")
            || self.idempotent_if.iter().any(|is_idempotent| is_idempotent(request))
    }
}

impl fmt::Debug for Rules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rules").field("tries", &self.tries).finish_non_exhaustive()
    }
}

/// The running state of a [`RetryLayer`](crate::RetryLayer). It admits every call, with a permit
/// to draw on its destination's budget.
#[derive(Debug)]
pub struct RetryGuard {
    pub(super) rules: Rules,
    pub(super) accounts: Destinations<Account>,
    pub(super) reporter: Arc<Reporter>,
}

/// One destination's retry budget.
#[derive(Debug)]
pub(super) struct Account {
    budget: Budget,
    /// The most calls that were lately under way at once. It falls by one with each later call.
    peak_calls: AtomicU32,
}

impl Idle for Account {
    fn is_idle(&self, now: Nanos) -> bool {
        self.budget.is_full(now)
    }
}

/// One call's access to its destination's budget.
#[derive(Debug)]
pub struct RetryPermit(Arc<Account>);

impl Permit for RetryPermit {}

impl RetryPermit {
    pub(super) fn deposit(&self) {
        self.0.budget.deposit();
    }
}

impl RetryGuard {
    /// Takes one more try from the budget, or counts that there is none.
    pub(super) fn withdraw(&self, permit: &RetryPermit) -> bool {
        // In a burst, failures may all arrive before the successes that would pay for them. So the
        // budget also holds its ratio of the calls under way, as Envoy's does.
        let of_burst = f64::from(permit.0.peak_calls.load(Relaxed)) * self.rules.budget_ratio;
        let is_granted = permit.0.budget.withdraw(BUDGET_CAPACITY.max(of_burst as u32));
        if !is_granted {
            let mut refusal = Refusal::without_retry(Reason::RetryBudget);
            self.reporter.record_refusal(&mut refusal, self.reporter.is_shadow());
        }
        is_granted
    }
}

impl Guard for RetryGuard {
    type Permit = RetryPermit;

    fn admit(&self, request: &RequestHead<'_>, _: Priority) -> Admission<RetryPermit> {
        let clock = self.reporter.clock();
        let id = match self.accounts.id(request) {
            Ok(id) => id,
            Err(refusal) => return Admission::Refuse(refusal.into()),
        };
        let account = self.accounts.get_or_add(id, clock.now(), || Account {
            budget: Budget::new(self.rules.budget_ratio, BUDGET_REFILL, clock.clone()),
            peak_calls: AtomicU32::new(0),
        });
        // Each call holds one reference, and the table holds one.
        let calls = Arc::strong_count(&account) as u32 - 1;
        let peak = account.peak_calls.load(Relaxed);
        account.peak_calls.store(calls.max(peak.saturating_sub(1)), Relaxed);
        Admission::Admit(RetryPermit(account))
    }

    fn gauges(&self) -> Gauges {
        Gauges { keys: Some(self.accounts.len() as u64), ..Gauges::default() }
    }
}
