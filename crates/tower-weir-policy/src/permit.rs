//! The permits of all a request's rules, as one. Each is told what it would be told in a stack of
//! layers.

use std::cell::Cell;
use std::fmt;
use std::sync::OnceLock;

use http::{Response, StatusCode};
use tower_weir_core::{
    Direction, Guard, Outcome, Pacers, Permit, RefusalResponse, Reply, Stopwatch, Upload,
};

use crate::rule::{AnyPermit, AnyRule, dispatch};

/// What a request holds from a [`PolicyLayer`](crate::PolicyLayer).
#[derive(Default)]
pub struct PolicyPermit {
    /// Outermost first. They are on the heap because a permit is copied with each move of its future
    /// and of its response.
    held: Vec<Held>,
}

thread_local! {
    /// The emptied list of this thread's last permit, which spares the next one an allocation.
    static SPARE: Cell<Vec<Held>> = const { Cell::new(Vec::new()) };
}

impl Drop for PolicyPermit {
    #[inline]
    fn drop(&mut self) {
        if self.held.capacity() > 0 {
            self.held.clear();
            _ = SPARE.try_with(|spare| spare.set(std::mem::take(&mut self.held)));
        }
    }
}

struct Held {
    /// `None` once it is settled.
    permit: Option<AnyPermit>,
    /// The index of its rule.
    rule: usize,
    stopwatch: Option<Stopwatch>,
    /// The outcome by this rule's own `classify`, which the other rules must not be given.
    verdict: OnceLock<Outcome>,
}

impl Held {
    #[inline]
    fn is_noop(&self) -> bool {
        let is_noop = |any: &AnyPermit| dispatch!(AnyPermit, any, |permit| permit.is_noop());
        self.stopwatch.is_none() && self.permit.as_ref().is_none_or(is_noop)
    }

    #[inline]
    fn outcome(&self, by_default: Outcome) -> Outcome {
        self.verdict.get().copied().unwrap_or(by_default)
    }

    #[inline]
    fn stop_timing(&mut self) {
        if let Some(stopwatch) = self.stopwatch.take() {
            stopwatch.stop();
        }
    }

    #[inline]
    fn settle(&mut self, by_default: Outcome) {
        self.stop_timing();
        let outcome = self.outcome(by_default);
        if let Some(any) = &mut self.permit {
            dispatch!(AnyPermit, any, |permit| permit.on_outcome(outcome));
            self.permit = None;
        }
    }
}

/// Whether `$test` is true of any permit.
macro_rules! any {
    ($all:expr, |$permit:ident| $test:expr) => {
        $all.held
            .iter()
            .flat_map(|held| &held.permit)
            .any(|any| dispatch!(AnyPermit, any, |$permit| $test))
    };
}

/// Runs `$body` on each permit.
macro_rules! each {
    ($all:expr, |$permit:ident| $body:expr) => {
        for any in $all.held.iter_mut().flat_map(|held| &mut held.permit) {
            dispatch!(AnyPermit, any, |$permit| $body)
        }
    };
}

impl PolicyPermit {
    #[inline]
    pub(crate) fn hold(&mut self, rule: usize, stopwatch: Option<Stopwatch>, permit: AnyPermit) {
        if self.held.capacity() == 0 {
            self.held = SPARE.try_with(Cell::take).unwrap_or_default();
        }
        self.held.push(Held { permit: Some(permit), rule, stopwatch, verdict: OnceLock::new() });
    }

    /// Drops the permits that were kept only in case a rate limit refused.
    #[inline]
    pub(crate) fn drop_finished(&mut self) {
        self.held.retain(|held| !held.is_noop());
    }

    /// Leaves the request's bodies unpaced.
    pub(crate) fn release_bandwidth(&mut self) {
        self.held.retain(|held| !matches!(held.permit, Some(AnyPermit::Bandwidth(_))));
    }

    /// Keeps a wait out of the latencies of the rules before it.
    pub(crate) fn restart_stopwatches(&mut self) {
        self.held.iter_mut().flat_map(|held| &mut held.stopwatch).for_each(Stopwatch::restart);
    }

    /// Tells the earlier rules that `refuser` has refused the request. After a rate limit, they
    /// get their charges back. After any other kind, they see the refusal as the response.
    #[inline(never)]
    pub(crate) fn on_refusal(
        &mut self,
        rules: &[AnyRule],
        refuser: &AnyRule,
        response: &mut RefusalResponse,
    ) {
        if self.held.is_empty() {
            return;
        }
        self.held.iter_mut().for_each(|held| held.stopwatch = None);
        if let AnyRule::Rate(_) = refuser {
            for Held { permit, rule, .. } in self.held.drain(..) {
                if let (AnyRule::Rate(rule), Some(AnyPermit::Rate(permit))) = (&rules[rule], permit)
                {
                    rule.revoke(permit);
                }
            }
            return;
        }
        let mut head = Response::new(());
        *head.status_mut() = response.refusal.status();
        head.extensions_mut().insert(response.refusal.clone());
        *head.headers_mut() = std::mem::take(&mut response.headers);
        self.on_head(&mut head, Outcome::Neither);
        self.held.iter_mut().rev().for_each(|held| held.settle(Outcome::Neither));
        response.headers = head.into_parts().0.headers;
    }
}

/// Whether this is a good response head, after which the body or the trailers can still fail.
fn may_still_fail(reply: Reply<'_>) -> bool {
    matches!(reply, Reply::Head(head)
        if !head.status.is_server_error() && head.status != StatusCode::TOO_MANY_REQUESTS)
}

impl Permit for PolicyPermit {
    #[inline]
    fn is_noop(&self) -> bool {
        self.held.iter().all(Held::is_noop)
    }

    #[inline]
    fn needs_outcome(&self) -> bool {
        any!(self, |permit| permit.needs_outcome())
    }

    #[inline]
    fn has_classifier(&self) -> bool {
        any!(self, |permit| permit.has_classifier())
    }

    fn classify(&self, reply: Reply<'_>) -> Option<Outcome> {
        for Held { permit, verdict, .. } in &self.held {
            let own = permit
                .as_ref()
                .and_then(|any| dispatch!(AnyPermit, any, |permit| permit.classify(reply)));
            if let Some(own) = own.filter(|&own| own != Outcome::Success || !may_still_fail(reply))
            {
                verdict.get_or_init(|| own);
            }
        }
        None
    }

    #[inline]
    fn watches_upload(&self) -> bool {
        any!(self, |permit| permit.watches_upload())
    }

    #[inline]
    fn on_request(&mut self, extensions: &mut http::Extensions) {
        each!(self, |permit| permit.on_request(extensions));
    }

    fn on_trailers(&mut self, trailers: &http::HeaderMap) {
        each!(self, |permit| permit.on_trailers(trailers));
    }

    fn on_upload(&mut self, upload: &Upload) {
        each!(self, |permit| permit.on_upload(upload));
    }

    #[inline]
    fn pace(&mut self, direction: Direction, pacers: &mut Pacers) {
        each!(self, |permit| permit.pace(direction, pacers));
    }

    #[inline]
    fn should_yield(&self) -> bool {
        any!(self, |permit| permit.should_yield())
    }

    #[inline]
    fn before_poll(&mut self) {
        each!(self, |permit| permit.before_poll());
    }

    #[inline]
    fn after_poll(&mut self) {
        each!(self, |permit| permit.after_poll());
    }

    #[inline]
    fn on_head<B>(&mut self, response: &mut Response<B>, outcome: Outcome) -> bool {
        let mut any_stays = false;
        for held in self.held.iter_mut().rev() {
            held.stop_timing();
            let own = held.outcome(outcome);
            let Some(any) = &mut held.permit else { continue };
            if dispatch!(AnyPermit, any, |permit| permit.on_head(response, own)) {
                any_stays = true;
            } else {
                held.settle(outcome);
            }
        }
        any_stays
    }

    #[inline]
    fn on_data(&mut self, bytes: usize) {
        each!(self, |permit| permit.on_data(bytes));
    }

    #[inline]
    fn on_outcome(&mut self, outcome: Outcome) {
        self.held.iter_mut().rev().for_each(|held| held.settle(outcome));
    }
}

impl fmt::Debug for PolicyPermit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PolicyPermit").finish_non_exhaustive()
    }
}
