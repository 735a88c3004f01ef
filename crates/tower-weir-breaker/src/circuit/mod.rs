//! The state machine: closed, open and half-open, as in Michael Nygard's *Release It!*. Nothing
//! here reads a clock or takes a lock.
//!
//! The classic breaker has one caller. On a server it has many, and one of them may be sending
//! requests that fail. So opening takes two steps:
//!
//! 1. The [rules](BreakerRules) are applied to all calls in the sliding [window].
//! 2. When one is met, the recent [callers] decide whom to refuse. If they are failing in general,
//!    the circuit opens for everyone. If one caller made most of the bad calls, it opens for that
//!    caller alone, which is then *isolated*, with its own open time and probes.
//!
//! Calls whose caller is not known come from [`KeyId::EVERYONE`], which gives the classic breaker.

mod callers;
mod hang;
mod probing;
mod recovery;
#[cfg(test)]
mod tests;
mod timing;
mod window;

use smallvec::SmallVec;
use tower_weir_core::key::KeyId;
use tower_weir_core::table::Retention;
use tower_weir_core::{BreakerState, Nanos, Outcome};

use self::callers::{RecentCallers, SAMPLE_SIZE, Vote};
use self::hang::HangDetector;
use self::recovery::Recovery;
pub(crate) use self::timing::Timing;
pub(crate) use self::window::Counts;
use self::window::Window;
use crate::BreakerRules;
use crate::rules::WindowSize;

#[derive(Debug, Default)]
pub(crate) struct Circuit {
    /// Rises each time that counting starts afresh. A call of an earlier one is not counted.
    generation: u32,
    window: Window,
    consecutive_failures: u32,
    /// The calls that were admitted here lately, and how many calls have not ended.
    admissions: Window,
    in_flight: u64,
    /// Every probe, and a sample of the other calls that have no answer yet.
    watched: SmallVec<[Watched; 1]>,
    last_id: u32,
    callers: RecentCallers,
    /// How many more successes must name their caller before the fast path may be used again.
    votes_wanted: usize,
    hang: HangDetector,
    /// One for each isolated caller, and one if it is open for everyone.
    recoveries: Vec<Recovery>,
    /// The rule that last opened it, in words.
    pub(crate) cause: &'static str,
}

/// How a call was admitted. The circuit needs this back to count the call's outcome.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AdmittedCall {
    pub(crate) caller: KeyId,
    pub(crate) generation: u32,
    pub(crate) tracking: Tracking,
}

impl AdmittedCall {
    pub(crate) const UNCOUNTED: Self =
        Self { caller: KeyId::EVERYONE, generation: 0, tracking: Tracking::Uncounted };
}

/// How much the circuit knows of a call in flight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tracking {
    /// Nothing, ever: the breaker is forced closed, or the layer is off.
    Uncounted,
    /// Nothing until it ends: it came by the fast path.
    FastPath,
    /// It is counted in `in_flight`.
    Counted,
    /// It is counted, and is in `watched` under this id.
    Watched(u32),
    /// It is in `watched` under this id, and helps to decide whether the circuit closes.
    Probe(u32),
}

/// A call that the circuit can judge even if it never ends.
#[derive(Debug)]
struct Watched {
    id: u32,
    caller: KeyId,
    /// For a probe, the target of the recovery that it belongs to.
    probe_for: Option<KeyId>,
    timing: Timing,
    /// A good response head came in time, and the body is under way.
    answered: bool,
}

/// How a call ended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ending {
    /// `None` if the caller gave up, or its deadline passed, before there was an answer.
    pub(crate) outcome: Option<Outcome>,
    /// How long it waited for the response head, or zero if it was not timed.
    pub(crate) waited: Nanos,
}

/// Why a call is refused, and for how long.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rejection {
    pub(crate) retry_after: Nanos,
    pub(crate) why: &'static str,
}

impl Circuit {
    /// The state that operators see. Isolated callers do not show in it while others are being
    /// served, so that one bad caller raises no alarm. With no others, theirs is the state.
    pub(crate) fn state(&self, rules: &BreakerRules) -> BreakerState {
        if let Some(everyone) = self.recovery(KeyId::EVERYONE) {
            return everyone.state();
        }
        let Some(latest) = self.recoveries.last() else { return BreakerState::Closed };
        let since = latest.first_opened.saturating_sub(rules.vote_lifetime());
        let is_served =
            |vote: &Vote| !vote.failing && vote.at >= since && self.recovery(vote.caller).is_none();
        if self.callers.votes().iter().any(is_served) {
            return BreakerState::Closed;
        }
        self.recoveries.iter().map(Recovery::state).fold(BreakerState::Open, Ord::min)
    }

    pub(crate) fn generation(&self) -> u32 {
        self.generation
    }

    pub(crate) fn isolated_callers(&self) -> usize {
        self.recoveries.iter().filter(|each| each.target != KeyId::EVERYONE).count()
    }

    /// Whether it refuses nobody, and successes can be counted without looking at them.
    pub(crate) fn is_healthy(&self, rules: &BreakerRules) -> bool {
        let window = self.window.total();
        // A success can be the call that brings the window up to `min_calls`.
        let could_fill_up = window.calls < rules.calls_for_a_ratio() && !window.is_clean();
        self.recoveries.is_empty() && self.votes_wanted == 0 && !could_fill_up
    }

    pub(crate) fn admit(
        &mut self,
        rules: &BreakerRules,
        now: Nanos,
        caller: KeyId,
    ) -> Result<AdmittedCall, Rejection> {
        self.judge_overdue(rules, now);
        if let Some(target) = self.try_probe(rules, now, caller)? {
            let tracking = Tracking::Probe(self.watch(now, caller, Some(target)));
            return Ok(AdmittedCall { caller, generation: self.generation, tracking });
        }
        self.in_flight += 1;
        if let size @ WindowSize::Time(_) = rules.window {
            self.admissions.add(size, now, Counts::successes(1));
        }
        let tracking = if self.watched.len() < rules.calls_to_watch() {
            Tracking::Watched(self.watch(now, caller, None))
        } else {
            Tracking::Counted
        };
        Ok(AdmittedCall { caller, generation: self.generation, tracking })
    }

    /// Notes that a watched call has an upload, whose time is not the service's.
    pub(crate) fn retime(&mut self, admitted: AdmittedCall, timing: &Timing) {
        if let Some(index) = self.position(admitted) {
            self.watched[index].timing = timing.clone();
        }
    }

    /// Notes a good response head, whose body may take hours yet.
    pub(crate) fn answered(&mut self, now: Nanos, admitted: &mut AdmittedCall, latency: Nanos) {
        self.hang.answered(now, Some(latency));
        self.recoveries.retain(|recovery| {
            !recovery.presumes_hang || matches!(admitted.tracking, Tracking::Probe(_))
        });
        // Only an outcome clears a failure, as the body may fail again.
        if !self.callers.votes().iter().any(|vote| vote.caller == admitted.caller && vote.failing) {
            self.callers.record(Vote { caller: admitted.caller, at: now, failing: false });
        }
        let Some(index) = self.position(*admitted) else { return };
        if let Tracking::Probe(_) = admitted.tracking {
            self.watched[index].answered = true;
        } else {
            self.watched.remove(index);
            admitted.tracking = Tracking::Counted;
        }
    }

    pub(crate) fn settle(
        &mut self,
        rules: &BreakerRules,
        now: Nanos,
        admitted: AdmittedCall,
        end: Ending,
    ) {
        let watched = self.position(admitted).map(|index| self.watched.remove(index));
        if admitted.tracking == Tracking::FastPath && end.outcome == Some(Outcome::Success) {
            self.hang.answered(now, None);
        }
        let counts = self.judge(rules, now, end);
        if let Tracking::Probe(_) = admitted.tracking {
            match (watched, counts) {
                (Some(probe), Some(counts)) => self.count_probe(rules, now, &probe, counts),
                (Some(probe), None) if end.outcome.is_none() => {
                    // Its caller left too soon to tell anything, and must not take the next one.
                    self.isolate_prober(now, &probe);
                }
                _ => {}
            }
        } else if admitted.generation == self.generation {
            self.in_flight -= u64::from(admitted.tracking != Tracking::FastPath);
            let was_overdue =
                matches!(admitted.tracking, Tracking::Watched(_)) && watched.is_none();
            // An overdue call has been counted as a bad one already.
            if let Some(counts) = counts.filter(|counts| counts.is_clean() || !was_overdue) {
                self.count(rules, now, admitted.caller, counts);
            }
        }
    }

    /// Takes the successes that the fast path has counted between `since` and `now`.
    pub(crate) fn add_successes(&mut self, rules: &BreakerRules, since: Nanos, now: Nanos, n: u64) {
        self.window.add(rules.window, since, Counts::successes(n));
        self.consecutive_failures = 0;
        self.hang.answered(now, None);
    }

    /// Closes for every caller, and forgets what it has counted.
    pub(crate) fn reset(&mut self) {
        self.recoveries.clear();
        self.watched.clear();
        self.callers = RecentCallers::default();
        self.restart_counting();
    }

    pub(crate) fn retention(&mut self, rules: &BreakerRules, now: Nanos) -> Retention {
        self.window.expire(rules.window, now);
        let has_counts = self.consecutive_failures > 0 || self.window.total().calls > 0;
        if self.recoveries.iter().any(|recovery| !recovery.is_forgotten(rules, now)) {
            Retention::Pinned
        } else if has_counts || !self.recoveries.is_empty() {
            Retention::Evictable
        } else {
            Retention::Idle
        }
    }

    fn watch(&mut self, now: Nanos, caller: KeyId, probe_for: Option<KeyId>) -> u32 {
        self.last_id = self.last_id.wrapping_add(1);
        let timing = Timing { started: now, upload: None };
        self.watched.push(Watched { id: self.last_id, caller, probe_for, timing, answered: false });
        self.last_id
    }

    fn position(&self, admitted: AdmittedCall) -> Option<usize> {
        let (Tracking::Watched(id) | Tracking::Probe(id)) = admitted.tracking else { return None };
        self.watched.iter().position(|call| call.id == id)
    }

    /// What a call adds to the window, unless it says nothing about the service.
    fn judge(&mut self, rules: &BreakerRules, now: Nanos, end: Ending) -> Option<Counts> {
        let slow = rules.is_slow(end.waited);
        let failed = match end.outcome {
            Some(Outcome::Success) => false,
            Some(Outcome::Failure) => true,
            Some(Outcome::Neither) => return None,
            None if slow => false,
            None if self.hang.abandoned(now, end.waited) => true,
            None => return None,
        };
        Some(rules.counts_of(failed, slow))
    }

    /// Counts the watched calls that have waited too long, and the probes that stream on.
    fn judge_overdue(&mut self, rules: &BreakerRules, now: Nanos) {
        while let Some(index) = self.watched.iter().position(|it| self.is_overdue(rules, now, it)) {
            let call = self.watched.remove(index);
            let counts = rules.counts_of(false, !call.answered);
            if call.probe_for.is_some() {
                self.count_probe(rules, now, &call, counts);
            } else if let Some(opened) = self.count(rules, now, call.caller, counts) {
                opened.presumes_hang = rules.slow_threshold().is_none();
            }
        }
    }

    fn is_overdue(&self, rules: &BreakerRules, now: Nanos, call: &Watched) -> bool {
        if call.answered {
            return now.saturating_sub(call.timing.started) >= rules.probe_timeout();
        }
        let waited = call.timing.waited(now);
        rules.slow_threshold().map_or_else(|| self.hang.is_hung(now, waited), |slow| waited > slow)
    }

    /// Counts a call that was no probe. If that opens the circuit, returns its recovery.
    fn count(
        &mut self,
        rules: &BreakerRules,
        now: Nanos,
        caller: KeyId,
        counts: Counts,
    ) -> Option<&mut Recovery> {
        self.window.add(rules.window, now, counts);
        self.consecutive_failures =
            if counts.failed > 0 { self.consecutive_failures.saturating_add(1) } else { 0 };
        self.callers.record(Vote { caller, at: now, failing: !counts.is_clean() });
        // Failures always come here and most successes do not, which would skew the vote.
        self.votes_wanted =
            if counts.is_clean() { self.votes_wanted.saturating_sub(1) } else { SAMPLE_SIZE };

        let awaited = self.awaited(rules, now);
        let trip = rules.trip(self.window.total(), awaited, self.consecutive_failures)?;
        let since = now.saturating_sub(rules.vote_lifetime());
        let target = if self.callers.are_failing(trip.share, since, trip.bad_calls) {
            KeyId::EVERYONE
        } else if self.callers.is_to_blame(caller, trip.bad_calls) {
            caller
        } else {
            return None;
        };
        self.cause = trip.cause;
        self.restart_counting();
        self.open_for(target, now);
        self.recoveries.last_mut()
    }

    /// The window's calls whose outcomes are still to come.
    fn awaited(&mut self, rules: &BreakerRules, now: Nanos) -> u64 {
        self.admissions.expire(rules.window, now);
        self.in_flight.min(self.admissions.total().calls.saturating_sub(self.window.total().calls))
    }

    fn restart_counting(&mut self) {
        self.generation = self.generation.wrapping_add(1);
        self.consecutive_failures = 0;
        self.in_flight = 0;
        self.admissions.clear();
        self.window.clear();
        self.watched.retain(|call| call.probe_for.is_some());
    }
}
