//! The permits of all a request's rules, which hear what they would hear in a stack of layers.

use std::cell::RefCell;
use std::fmt;
use std::sync::OnceLock;

use http::response::Parts;
use http::{Response, StatusCode};
use tower_weir_core::{
    Direction, Guard, Outcome, Pacers, Permit, RefusalResponse, Reply, Stopwatch, Upload,
};

use crate::rule::{AnyPermit, AnyRule, dispatch};

/// What a request holds from a [`PolicyLayer`](crate::PolicyLayer).
#[derive(Default)]
pub struct PolicyPermit {
    /// Outermost first.
    held: Vec<Held>,
}

thread_local! {
    /// Emptied lists, so that a request allocates nothing. A list kept inside the permit would be
    /// copied each time that the future or the body moves.
    static SPARE: RefCell<Vec<Vec<Held>>> = const { RefCell::new(Vec::new()) };
}

const MOST_SPARE: usize = 256;
const LONGEST_SPARE: usize = 16;

impl Drop for PolicyPermit {
    #[inline]
    fn drop(&mut self) {
        self.held.clear();
        if (1..=LONGEST_SPARE).contains(&self.held.capacity()) {
            // It fails only while the thread ends, and the list is then freed.
            _ = SPARE.try_with(|spare| {
                let mut spare = spare.borrow_mut();
                if spare.len() < MOST_SPARE {
                    spare.push(std::mem::take(&mut self.held));
                }
            });
        }
    }
}

struct Held {
    /// `None` once it is settled.
    permit: Option<AnyPermit>,
    rule: usize,
    stopwatch: Option<Stopwatch>,
    /// What the rule's own classifier said, which the other rules must not hear.
    verdict: OnceLock<Outcome>,
}

impl Held {
    #[inline]
    fn outcome(&self, by_default: Outcome) -> Outcome {
        self.verdict.get().copied().unwrap_or(by_default)
    }

    #[inline]
    fn stop_timing(&mut self) {
        self.stopwatch.take().into_iter().for_each(Stopwatch::stop);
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
    #[inline(always)]
    pub(crate) fn hold(&mut self, rule: usize, stopwatch: Option<Stopwatch>, permit: AnyPermit) {
        if self.held.capacity() == 0 {
            self.held =
                SPARE.try_with(|spare| spare.borrow_mut().pop()).ok().flatten().unwrap_or_default();
        }
        self.held.push(Held { permit: Some(permit), rule, stopwatch, verdict: OnceLock::new() });
    }

    /// Leaves the request's bodies unpaced.
    pub(crate) fn release_bandwidth(&mut self) {
        self.held.retain(|held| !matches!(held.permit, Some(AnyPermit::Bandwidth(_))));
    }

    /// Keeps a wait out of the latencies of the rules before it.
    pub(crate) fn restart_stopwatches(&mut self) {
        self.held.iter_mut().flat_map(|held| &mut held.stopwatch).for_each(Stopwatch::restart);
    }

    /// Tells the earlier rules that `refuser` has turned the request away.
    #[inline(never)]
    pub(crate) fn give_up(
        &mut self,
        rules: &[AnyRule],
        refuser: &AnyRule,
        denial: &mut RefusalResponse,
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
        let (mut head, ()) = Response::new(()).into_parts();
        head.status = denial.refusal.status();
        head.headers = std::mem::take(&mut denial.headers);
        self.on_head(&mut head, Outcome::Neither);
        self.held.iter_mut().rev().for_each(|held| held.settle(Outcome::Neither));
        denial.headers = head.headers;
    }
}

/// Whether calling this reply a success would still leave the body and the trailers to decide.
fn is_promising(reply: Reply<'_>) -> bool {
    matches!(reply, Reply::Head(head)
        if !head.status.is_server_error() && head.status != StatusCode::TOO_MANY_REQUESTS)
}

impl Permit for PolicyPermit {
    #[inline]
    fn is_noop(&self) -> bool {
        self.held.iter().all(|held| held.stopwatch.is_none())
            && !any!(self, |permit| !permit.is_noop())
    }

    #[inline]
    fn needs_outcome(&self) -> bool {
        any!(self, |permit| permit.needs_outcome())
    }

    #[inline]
    fn classify(&self, reply: Reply<'_>) -> Option<Outcome> {
        for Held { permit, verdict, .. } in &self.held {
            let own = permit
                .as_ref()
                .and_then(|any| dispatch!(AnyPermit, any, |permit| permit.classify(reply)));
            if let Some(own) = own.filter(|&own| own != Outcome::Success || !is_promising(reply)) {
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
    fn pace(&mut self, direction: Direction, throttle: &mut Pacers) {
        each!(self, |permit| permit.pace(direction, throttle));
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
    fn on_head(&mut self, head: &mut Parts, outcome: Outcome) -> bool {
        let mut any_stays = false;
        for held in self.held.iter_mut().rev() {
            held.stop_timing();
            let own = held.outcome(outcome);
            let Some(any) = &mut held.permit else { continue };
            if dispatch!(AnyPermit, any, |permit| permit.on_head(head, own)) {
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
