//! One version of a policy, and a request's way through it.

use std::num::NonZeroU64;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::request::Parts;
use tower_weir_config::{Matcher, Matches};
use tower_weir_core::{
    Admission, Handle, Nanos, Permit, Reason, Refusal, RefusalResponse, Wait, nanos,
};

use crate::PolicyPermit;
use crate::exempt::Exempt;
use crate::rule::{AnyRule, Kind, RuleWait, Stage, conclusion, dispatch};

#[derive(Debug, Default)]
pub(crate) struct RuleSet {
    pub(crate) exempt: Exempt,
    pub(crate) matcher: Matcher,
    /// In the matcher's order, which is the order in which they apply.
    pub(crate) rules: Vec<AnyRule>,
}

/// How far a request has come.
struct Progress {
    ahead: Matches,
    /// With their rules' places. Only rate limits are waited for together.
    waits: Vec<(usize, RuleWait)>,
    permit: PolicyPermit,
    mount: Option<NonZeroU64>,
}

impl Progress {
    /// Puts the request to the rule in place `at`, and keeps its permit or its wait.
    #[inline(always)]
    fn ask<G: Kind>(
        &mut self,
        at: usize,
        rule: &Handle<G>,
        request: &Parts,
    ) -> Result<(), RefusalResponse> {
        let mut request = tower_weir_core::RequestHead::from(request);
        request.mount = self.mount;
        match rule.decide(request) {
            Admission::Admit(permit) => {
                let stopwatch = rule.reporter().stopwatch();
                // A spent permit is kept only to be revoked, should another rule refuse.
                let is_last = self.ahead.peek().is_none() && self.waits.is_empty();
                if !(is_last && permit.is_noop() && stopwatch.is_none()) {
                    self.permit.hold(at, stopwatch, G::permit(permit));
                }
            }
            Admission::Pass => {}
            Admission::Wait(wait) => self.waits.push((at, conclusion(rule, wait))),
            Admission::Refuse(denial) => return Err(denial),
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
        if self.exempt.covers(request) {
            return Admission::Admit(PolicyPermit::default());
        }
        let ahead = self.matcher.possibly(request);
        let mut progress =
            Progress { ahead, waits: Vec::new(), permit: PolicyPermit::default(), mount };
        match self.advance(request, &mut progress) {
            Ok(()) if progress.waits.is_empty() => Admission::Admit(progress.permit),
            Ok(()) => {
                let now = self.rules[progress.waits[0].0].reporter().clock().now();
                let deadline = tower_weir_core::RequestHead::from(request)
                    .time_left()
                    .map(|left| now.saturating_add(nanos(left)));
                Admission::Wait(Box::pin(Waiting { set: self.clone(), progress, deadline }))
            }
            Err(denial) => Admission::Refuse(denial),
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
            if !progress.waits.is_empty() && rule.stage() != Stage::Rate {
                break;
            }
            progress.ahead.next();
            dispatch!(AnyRule, rule, |handle| progress.ask(at, handle, request))
                .map_err(|denial| self.give_up(at, denial, progress))?;
        }
        Ok(())
    }

    fn give_up(
        &self,
        at: usize,
        mut denial: RefusalResponse,
        progress: &mut Progress,
    ) -> RefusalResponse {
        progress.waits.clear();
        progress.permit.give_up(&self.rules, &self.rules[at], &mut denial);
        denial
    }
}

/// A request that waits. It goes on under the version of the policy that it came to.
struct Waiting {
    set: Arc<RuleSet>,
    progress: Progress,
    /// Each rule counts the caller's timeout from its own wait, so the whole is checked here.
    deadline: Option<Nanos>,
}

impl Wait for Waiting {
    type Permit = PolicyPermit;

    fn poll_wait(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        request: &Parts,
    ) -> Poll<Result<PolicyPermit, RefusalResponse>> {
        let Self { set, progress, deadline } = self.get_mut();
        while !progress.waits.is_empty() {
            let ended = progress.waits.iter_mut().enumerate().find_map(|(place, (at, wait))| {
                let Poll::Ready(answer) = wait.as_mut().poll_wait(cx, request) else { return None };
                Some((place, *at, answer))
            });
            let Some((place, at, answer)) = ended else { return Poll::Pending };
            drop(progress.waits.remove(place));
            let reporter = set.rules[at].reporter();
            if let Some(given) = answer.map_err(|denial| set.give_up(at, denial, progress))? {
                progress.permit.hold(at, reporter.stopwatch(), given);
            }
            if deadline.is_some_and(|end| reporter.clock().now() >= end) && !reporter.is_shadow() {
                let refusal = Refusal::new(Reason::WaitedTooLong, Duration::from_secs(1));
                return Poll::Ready(Err(set.give_up(at, refusal.into(), progress)));
            }
            set.advance(request, progress)?;
        }
        progress.permit.restart_stopwatches();
        Poll::Ready(Ok(std::mem::take(&mut progress.permit)))
    }
}
