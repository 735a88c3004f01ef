//! The rules of one version of a policy, and a request's way through them.

use std::num::NonZeroU64;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::request::Parts;
use smallvec::SmallVec;
use tower_weir_config::{Matcher, Matches};
use tower_weir_core::{
    Admission, Handle, Nanos, Permit, Reason, Refusal, RefusalResponse, RequestHead, Wait, nanos,
};

use crate::PolicyPermit;
use crate::exempt::Exempt;
use crate::rule::{AnyRule, RuleKind, RuleWait, Stage, counted_wait, dispatch};

/// The `Retry-After` of a request whose deadline passed while it waited.
const RETRY_AFTER_DEADLINE: Duration = Duration::from_secs(1);

/// A request extension: only rate limits apply, as another server will serve the request.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct RateLimitsOnly;

#[derive(Debug, Default)]
pub(crate) struct RuleSet {
    pub(crate) exempt: Exempt,
    pub(crate) matcher: Matcher,
    /// In the matcher's order, which is the order in which they apply.
    pub(crate) rules: Vec<AnyRule>,
}

/// How far a request has come through the rules that match it.
struct Progress {
    /// The rules still to ask.
    ahead: Matches,
    /// The waits under way, each with its rule's index. Only rate limits are waited for together.
    waits: Vec<(usize, RuleWait)>,
    permit: PolicyPermit,
    /// The request's [`RequestHead::mount`], which `Parts` does not carry.
    mount: Option<NonZeroU64>,
}

impl Progress {
    /// Asks the rule with index `at`, and keeps its permit or its wait.
    #[inline]
    fn ask<G: RuleKind>(
        &mut self,
        at: usize,
        rule: &Handle<G>,
        request: &Parts,
    ) -> Result<(), RefusalResponse> {
        let mut request = RequestHead::from(request);
        request.mount = self.mount;
        match rule.decide(request) {
            Admission::Admit(permit) => {
                let stopwatch = rule.reporter().stopwatch();
                // A permit with nothing to do is kept only to be revoked if another rule refuses.
                let is_last = self.ahead.peek().is_none() && self.waits.is_empty();
                if !(is_last && permit.is_noop() && stopwatch.is_none()) {
                    self.permit.hold(at, stopwatch, G::permit(permit));
                }
            }
            Admission::Pass => {}
            Admission::Wait(wait) => self.waits.push((at, counted_wait(rule, wait))),
            Admission::Refuse(refusal) => return Err(refusal),
        }
        Ok(())
    }
}

impl RuleSet {
    #[inline]
    pub(crate) fn admit(
        self: &Arc<Self>,
        request: &Parts,
        mount: Option<NonZeroU64>,
    ) -> Admission<PolicyPermit> {
        let Parts { method, uri, .. } = request;
        if self.exempt.covers(request) {
            tracing::debug!(target: "tower_weir", %method, path = uri.path(), "exempt from the policy");
            return Admission::Admit(PolicyPermit::default());
        }
        let ahead = self.matcher.possibly(request);
        tracing::debug!(
            target: "tower_weir",
            %method,
            path = uri.path(),
            rules = ?ahead.clone().map(|at| self.rules[at].reporter().name()).collect::<Vec<_>>(),
            "matched the policy's rules"
        );
        let mut progress =
            Progress { ahead, waits: Vec::new(), permit: PolicyPermit::default(), mount };
        match self.advance(request, &mut progress) {
            Ok(()) if progress.waits.is_empty() => Admission::Admit(progress.permit),
            Ok(()) => {
                let now = self.rules[progress.waits[0].0].reporter().clock().now();
                let deadline = RequestHead::from(request)
                    .time_left()
                    .map(|left| now.saturating_add(nanos(left)));
                Admission::Wait(Box::pin(Waiting {
                    set: self.clone(),
                    progress,
                    deadline,
                    since: now,
                }))
            }
            Err(refusal) => Admission::Refuse(refusal),
        }
    }

    /// Goes through the rules ahead until one refuses, or there is something to wait for.
    ///
    /// Every rate limit is asked before any is waited for, so that a refusal comes at once and
    /// shared limits make one round trip.
    #[inline]
    fn advance(&self, request: &Parts, progress: &mut Progress) -> Result<(), RefusalResponse> {
        while let Some(at) = progress.ahead.peek() {
            let rule = &self.rules[at];
            if rule.stage() != Stage::Rate {
                if !progress.waits.is_empty() {
                    break;
                }
                progress.permit.drop_finished();
                if request.extensions.get::<RateLimitsOnly>().is_some() {
                    break;
                }
            }
            progress.ahead.next();
            dispatch!(AnyRule, rule, |handle| progress.ask(at, handle, request))
                .map_err(|refusal| self.abort(at, refusal, request, progress))?;
        }
        Ok(())
    }

    /// Ends a request that the rule with index `at` has refused.
    fn abort(
        &self,
        at: usize,
        mut response: RefusalResponse,
        request: &Parts,
        progress: &mut Progress,
    ) -> RefusalResponse {
        let waited_for: SmallVec<[usize; 4]> = progress.waits.drain(..).map(|(at, _)| at).collect();
        progress.permit.on_refusal(&self.rules, &self.rules[at], &mut response);
        // A retry must get past the rate limits that have not answered, too.
        for other in waited_for.into_iter().chain(&mut progress.ahead) {
            if let AnyRule::Rate(rule) = &self.rules[other]
                && rule.applies_to(request)
            {
                response.refusal.postpone_retry(rule.time_until_admitted(request));
            }
        }
        response
    }
}

/// A request that waits. It goes on under the version of the policy that it came to.
struct Waiting {
    set: Arc<RuleSet>,
    progress: Progress,
    /// Each rule counts the caller's timeout from its own wait, so the whole is checked here.
    deadline: Option<Nanos>,
    /// When the present waits began.
    since: Nanos,
}

impl Wait for Waiting {
    type Permit = PolicyPermit;

    fn poll_wait(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        request: &Parts,
    ) -> Poll<Result<PolicyPermit, RefusalResponse>> {
        let Self { set, progress, deadline, since } = self.get_mut();
        while !progress.waits.is_empty() {
            let ended = progress.waits.iter_mut().enumerate().find_map(|(index, (at, wait))| {
                let Poll::Ready(answer) = wait.as_mut().poll_wait(cx, request) else { return None };
                Some((index, *at, answer))
            });
            let Some((index, at, answer)) = ended else { return Poll::Pending };
            drop(progress.waits.remove(index));
            let reporter = set.rules[at].reporter();
            let now = reporter.clock().now();
            reporter.record_wait(Duration::from_nanos(now.saturating_sub(*since)));
            if progress.waits.is_empty() {
                *since = now;
            }
            if let Some(given) =
                answer.map_err(|refusal| set.abort(at, refusal, request, progress))?
            {
                progress.permit.hold(at, reporter.stopwatch(), given);
            }
            if deadline.is_some_and(|end| now >= end) && !reporter.is_shadow() {
                let refusal = Refusal::new(Reason::WaitedTooLong, RETRY_AFTER_DEADLINE);
                return Poll::Ready(Err(set.abort(at, refusal.into(), request, progress)));
            }
            set.advance(request, progress)?;
        }
        progress.permit.restart_stopwatches();
        Poll::Ready(Ok(std::mem::take(&mut progress.permit)))
    }
}
