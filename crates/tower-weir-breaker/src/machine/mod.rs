//! The breaker's states. Nothing here reads a clock or takes a lock.

#[cfg(test)]
mod tests;
mod watched;
mod window;

use tower_weir_core::table::Retention;
use tower_weir_core::{BreakerState, Nanos, Outcome, nanos};

pub(crate) use self::watched::Timing;
use self::watched::Watched;
pub(crate) use self::window::Tally;
use self::window::Window;
use crate::BreakerRules;
use crate::rules::Span;

/// What a caller is told when every probe is taken.
const PROBING_RETRY: Nanos = 1_000_000_000;
/// An open breaker that nobody has called this long after its time is up may be dropped.
const FORGOTTEN_AFTER: Nanos = 600_000_000_000;

#[derive(Debug, Default)]
pub(crate) struct Machine {
    state: State,
    /// Rises with each change of state. A call from an earlier era decides nothing.
    era: u32,
    window: Window,
    streak: u32,
    /// The calls that the machine itself has admitted lately, and how many of all have not ended.
    admissions: Window,
    under_way: u64,
    /// Probes, or while closed some unanswered calls, oldest first.
    watched: Vec<Watched>,
    last_number: u32,
    /// Changes that have not been announced yet.
    pub(crate) changes: Vec<Change>,
}

#[derive(Clone, Copy, Debug, Default)]
enum State {
    #[default]
    Closed,
    Open {
        since: Nanos,
        relapses: u32,
    },
    HalfOpen {
        since: Nanos,
        relapses: u32,
        succeeded: u32,
        failed: u32,
    },
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Change {
    pub(crate) from: BreakerState,
    pub(crate) to: BreakerState,
    pub(crate) cause: &'static str,
}

/// What an admitted call brings back with its outcome.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pass {
    pub(crate) era: u32,
    pub(crate) known: Known,
}

/// How well the machine knows a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Known {
    /// It came by the bypass.
    Not,
    Counted,
    Watched(u32),
}

impl Machine {
    pub(crate) fn state(&self) -> BreakerState {
        match self.state {
            State::Closed => BreakerState::Closed,
            State::Open { .. } => BreakerState::Open,
            State::HalfOpen { .. } => BreakerState::HalfOpen,
        }
    }

    pub(crate) fn era(&self) -> u32 {
        self.era
    }

    /// Admits a call, or says how long to wait.
    pub(crate) fn admit(&mut self, rules: &BreakerRules, now: Nanos) -> Result<Pass, Nanos> {
        self.judge_overdue(rules, now);
        if let State::Open { since, relapses } = self.state {
            let wait = since.saturating_add(rules.open_time(relapses)).saturating_sub(now);
            if wait > 0 {
                return Err(wait);
            }
            let probing = State::HalfOpen { since: now, relapses, succeeded: 0, failed: 0 };
            self.enter(probing, "its open time is over");
        }
        if let State::HalfOpen { succeeded, failed, .. } = self.state {
            let age = |probe: &Watched| now.saturating_sub(probe.timing.started);
            let seated = self.watched.iter().filter(|probe| age(probe) < rules.probe_patience());
            // At least one, in case new rules ask for fewer probes than have ended.
            if seated.count() >= rules.probes.saturating_sub(succeeded + failed).max(1) as usize {
                return Err(PROBING_RETRY);
            }
        }
        self.under_way += 1;
        if matches!(self.state, State::Closed) {
            if let span @ Span::Time(_) = rules.window {
                self.admissions.add(span, now, Tally::successes(1));
            }
            if self.watched.len() >= rules.calls_to_watch() {
                return Ok(Pass { era: self.era, known: Known::Counted });
            }
        }
        self.last_number = self.last_number.wrapping_add(1);
        let timing = Timing { started: now, upload: None };
        self.watched.push(Watched { number: self.last_number, timing, answered: false });
        Ok(Pass { era: self.era, known: Known::Watched(self.last_number) })
    }

    /// Updates what is known of a watched call, and gives its pass from now on.
    pub(crate) fn note(&mut self, pass: Pass, timing: &Timing, answered: bool) -> Pass {
        let Some(index) = self.position(pass) else { return pass };
        if answered && matches!(self.state, State::Closed) {
            self.watched.remove(index);
            return Pass { known: Known::Counted, ..pass };
        }
        (self.watched[index].timing, self.watched[index].answered) = (timing.clone(), answered);
        pass
    }

    /// Takes a call's outcome, unless it is from an earlier era or was judged as overdue.
    pub(crate) fn settle(
        &mut self,
        rules: &BreakerRules,
        now: Nanos,
        pass: Pass,
        outcome: Outcome,
        slow: bool,
    ) {
        if pass.era != self.era {
            return;
        }
        self.under_way -= u64::from(pass.known != Known::Not);
        let watched = self.position(pass).map(|index| self.watched.remove(index));
        let judged = matches!(pass.known, Known::Watched(_)) && watched.is_none();
        if !judged && (slow || outcome != Outcome::Neither) {
            self.count(rules, now, outcome == Outcome::Failure, slow);
        }
    }

    /// Takes successes that were counted elsewhere while [`is_calm`](Self::is_calm) held.
    pub(crate) fn add_successes(&mut self, rules: &BreakerRules, at: Nanos, successes: u64) {
        if successes > 0 && matches!(self.state, State::Closed) {
            self.window.add(rules.window, at, Tally::successes(successes));
            self.streak = 0;
        }
    }

    /// Whether it is closed, and no number of successes could change that.
    pub(crate) fn is_calm(&self, rules: &BreakerRules) -> bool {
        let window = self.window.total();
        let could_fill_up = window.calls < rules.calls_for_a_ratio() && !window.is_clean();
        matches!(self.state, State::Closed) && !could_fill_up
    }

    pub(crate) fn reset(&mut self) {
        self.enter(State::Closed, "it was reset");
    }

    pub(crate) fn retention(&mut self, rules: &BreakerRules, now: Nanos) -> Retention {
        self.window.forget(rules.window, now);
        let due = match self.state {
            State::Closed if self.streak == 0 && self.window.total().calls == 0 => {
                return Retention::Idle;
            }
            State::Closed => return Retention::Evictable,
            State::Open { since, relapses } => since.saturating_add(rules.open_time(relapses)),
            State::HalfOpen { since, .. } => since,
        };
        if now.saturating_sub(due) > FORGOTTEN_AFTER {
            Retention::Evictable
        } else {
            Retention::Pinned
        }
    }

    fn position(&self, pass: Pass) -> Option<usize> {
        let Known::Watched(number) = pass.known else { return None };
        self.watched.iter().position(|call| call.number == number)
    }

    /// Counts watched calls that are late as slow, and probes that stream on as successes.
    fn judge_overdue(&mut self, rules: &BreakerRules, now: Nanos) {
        let probing = matches!(self.state, State::HalfOpen { .. });
        let overdue = |call: &Watched| match call.answered {
            true => probing && now.saturating_sub(call.timing.started) >= rules.probe_patience(),
            false => call.timing.is_late(now, nanos(rules.slow_call)),
        };
        while let Some(index) = self.watched.iter().position(overdue) {
            let call = self.watched.remove(index);
            self.count(rules, now, false, !call.answered);
        }
    }

    fn count(&mut self, rules: &BreakerRules, now: Nanos, failed: bool, slow: bool) {
        match &mut self.state {
            State::Closed => {
                let failed = failed || (slow && rules.slow_call_ratio.is_none());
                let tally = Tally { calls: 1, failed: failed.into(), slow: slow.into() };
                self.window.add(rules.window, now, tally);
                self.streak = if failed { self.streak.saturating_add(1) } else { 0 };
                let awaited = self.awaited(rules, now);
                if let Some(cause) = rules.trips(self.window.total(), awaited, self.streak) {
                    self.enter(State::Open { since: now, relapses: 0 }, cause);
                }
            }
            State::HalfOpen { relapses, succeeded, failed: failures, .. } => {
                *(if failed || slow { &mut *failures } else { &mut *succeeded }) += 1;
                let needed = rules.probes_to_close();
                if *failures > rules.probes - needed {
                    let relapses = relapses.saturating_add(1);
                    self.enter(State::Open { since: now, relapses }, "its probes failed");
                } else if *succeeded >= needed {
                    self.enter(State::Closed, "its probes succeeded");
                }
            }
            State::Open { .. } => {}
        }
    }

    /// The window's calls whose outcomes are still to come.
    fn awaited(&mut self, rules: &BreakerRules, now: Nanos) -> u64 {
        self.admissions.forget(rules.window, now);
        self.under_way.min(self.admissions.total().calls.saturating_sub(self.window.total().calls))
    }

    fn enter(&mut self, state: State, cause: &'static str) {
        let from = self.state();
        (self.state, self.era, self.streak) = (state, self.era.wrapping_add(1), 0);
        self.under_way = 0;
        self.admissions.clear();
        self.window.clear();
        self.watched.clear();
        if from != self.state() {
            self.changes.push(Change { from, to: self.state(), cause });
        }
    }
}
