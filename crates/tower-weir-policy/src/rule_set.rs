//! One version of a policy, and a request's way through it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::request::Parts;
use tower_weir_config::{Matcher, Matches};
use tower_weir_core::{Admission, Denial, Nanos, Reason, Refusal, Wait, grpc, nanos};

use crate::PolicyPermit;
use crate::exempt::Exempt;
use crate::rule::{AnyRule, RuleWait, Stage, Stop, ask, dispatch};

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
}

impl RuleSet {
    #[inline]
    pub(crate) fn admit(self: &Arc<Self>, request: &Parts) -> Admission<PolicyPermit> {
        if self.exempt.covers(request) {
            return Admission::Admit(PolicyPermit::default());
        }
        let ahead = self.matcher.possibly(request);
        let mut progress = Progress { ahead, waits: Vec::new(), permit: PolicyPermit::default() };
        match self.advance(request, &mut progress) {
            Ok(()) if progress.waits.is_empty() => Admission::Admit(progress.permit),
            Ok(()) => {
                let now = self.rules[progress.waits[0].0].reporter().clock().now();
                let deadline =
                    grpc::timeout(&request.headers).map(|left| now.saturating_add(nanos(left)));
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
    fn advance(&self, request: &Parts, progress: &mut Progress) -> Result<(), Denial> {
        let Progress { ahead, waits, permit } = progress;
        while let Some(at) = ahead.peek() {
            let rule = &self.rules[at];
            if !waits.is_empty() && rule.stage() != Stage::Rate {
                break;
            }
            ahead.next();
            let asked = dispatch!(AnyRule, rule, |handle| {
                ask(handle, request, |given| permit.hold(at, handle.reporter(), given))
            });
            match asked {
                Ok(()) => {}
                Err(Stop::Wait(wait)) => waits.push((at, wait)),
                Err(Stop::Refuse(denial)) => return Err(self.give_up(at, denial, progress)),
            }
        }
        Ok(())
    }

    fn give_up(&self, at: usize, mut denial: Denial, progress: &mut Progress) -> Denial {
        progress.waits.clear();
        progress.permit.give_up(&self.rules, &self.rules[at], &mut denial);
        denial
    }
}

/// A request that waits. It goes on under the version of the policy that it came to.
struct Waiting {
    set: Arc<RuleSet>,
    progress: Progress,
    /// Each rule counts the `grpc-timeout` from its own wait, so the whole is checked here.
    deadline: Option<Nanos>,
}

impl Wait for Waiting {
    type Permit = PolicyPermit;

    fn poll_wait(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        request: &Parts,
    ) -> Poll<Result<PolicyPermit, Denial>> {
        let Self { set, progress, deadline } = self.get_mut();
        while !progress.waits.is_empty() {
            let ended = progress.waits.iter_mut().enumerate().find_map(|(place, (at, wait))| {
                let Poll::Ready(answer) = wait.as_mut().poll_wait(cx, request) else { return None };
                Some((place, *at, answer))
            });
            let Some((place, at, answer)) = ended else { return Poll::Pending };
            drop(progress.waits.remove(place));
            if let Some(given) = answer.map_err(|denial| set.give_up(at, denial, progress))? {
                progress.permit.hold(at, set.rules[at].reporter(), given);
            }
            let reporter = set.rules[at].reporter();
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
