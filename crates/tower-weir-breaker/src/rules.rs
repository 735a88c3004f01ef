//! When a breaker opens and closes.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tower_weir_core::{BuildError, Nanos, Outcome, Reply, nanos};

use crate::machine::Tally;

const DEFAULT_FAILURE_RATIO: f64 = 0.5;
const DEFAULT_MIN_CALLS: u32 = 20;
const MOST_CALLS: u32 = 100_000;
/// The failures in a row that open a breaker whose window is too thin for a ratio.
const THIN_STREAK: u32 = 5;
/// The fewest calls under way that can outweigh the failures so far.
const CROWD: u64 = 20;

pub(crate) type Classifier = Arc<dyn Fn(Reply<'_>) -> Option<Outcome> + Send + Sync>;

/// When a breaker opens and closes. The layer's builder has the same methods.
#[derive(Clone)]
#[must_use]
pub struct BreakerRules {
    pub(crate) consecutive_failures: Option<u32>,
    pub(crate) failure_ratio: Option<f64>,
    pub(crate) slow_call_ratio: Option<f64>,
    pub(crate) slow_call: Duration,
    pub(crate) min_calls: Option<u32>,
    pub(crate) window: Span,
    pub(crate) open_for: Duration,
    pub(crate) max_open_for: Option<Duration>,
    pub(crate) probes: u32,
    pub(crate) probe_success_ratio: f64,
    pub(crate) classify: Option<Classifier>,
}

/// How far back a window reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Span {
    Time(Duration),
    Calls(u32),
}

impl Default for BreakerRules {
    fn default() -> Self {
        Self {
            consecutive_failures: None,
            failure_ratio: None,
            slow_call_ratio: None,
            slow_call: Duration::from_secs(60),
            min_calls: None,
            window: Span::Time(Duration::from_secs(10)),
            open_for: Duration::from_secs(10),
            max_open_for: None,
            probes: 3,
            probe_success_ratio: 1.0,
            classify: None,
        }
    }
}

/// Writes the methods that set rules, for a type that has them at `self$(.path)`.
macro_rules! rule_methods {
    ($($path:ident)?) => {
        /// Opens on this many failures in a row. Set alone, it is the only rule.
        pub fn consecutive_failures(mut self, failures: u32) -> Self {
            self$(.$path)?.consecutive_failures = Some(failures);
            self
        }

        /// Opens when this share of the window's calls fail, 0.5 by default.
        pub fn failure_ratio(mut self, ratio: f64) -> Self {
            self$(.$path)?.failure_ratio = Some(ratio);
            self
        }

        /// A call is slow when its response head takes longer than this, 60 seconds by default.
        /// Time spent waiting for the caller's upload does not count.
        pub fn slow_call(mut self, threshold: std::time::Duration) -> Self {
            self$(.$path)?.slow_call = threshold;
            self
        }

        /// Opens when this share of the window's calls are slow. Without it, they are failures.
        pub fn slow_call_ratio(mut self, ratio: f64) -> Self {
            self$(.$path)?.slow_call_ratio = Some(ratio);
            self
        }

        /// The calls that the window must hold for a ratio to count. Unless it is set, that is 20,
        /// and with fewer the breaker opens on 5 failures in a row.
        pub fn min_calls(mut self, calls: u32) -> Self {
            self$(.$path)?.min_calls = Some(calls);
            self
        }

        /// Takes ratios over this much time, 10 seconds by default.
        pub fn window(mut self, window: std::time::Duration) -> Self {
            self$(.$path)?.window = $crate::rules::Span::Time(window);
            self
        }

        /// Takes ratios over this many of the latest calls, in place of a time.
        pub fn window_calls(mut self, calls: u32) -> Self {
            self$(.$path)?.window = $crate::rules::Span::Calls(calls);
            self
        }

        /// How long it stays open before it probes, 10 seconds by default.
        pub fn open_for(mut self, time: std::time::Duration) -> Self {
            self$(.$path)?.open_for = time;
            self
        }

        /// Doubles the open time whenever the probes fail, up to this.
        pub fn max_open_for(mut self, time: std::time::Duration) -> Self {
            self$(.$path)?.max_open_for = Some(time);
            self
        }

        /// How many calls decide whether it closes again, 3 by default.
        pub fn probes(mut self, probes: u32) -> Self {
            self$(.$path)?.probes = probes;
            self
        }

        /// The share of the probes that must succeed: all of them by default.
        pub fn probe_success_ratio(mut self, ratio: f64) -> Self {
            self$(.$path)?.probe_success_ratio = ratio;
            self
        }

        /// Gives your own outcome for a response head or a gRPC status. `None` keeps the default.
        pub fn classify(
            mut self,
            classify: impl Fn(tower_weir_core::Reply<'_>) -> Option<tower_weir_core::Outcome>
            + Send
            + Sync
            + 'static,
        ) -> Self {
            self$(.$path)?.classify = Some(std::sync::Arc::new(classify));
            self
        }
    };
}
pub(crate) use rule_methods;

impl BreakerRules {
    rule_methods!();

    pub(crate) fn check(&self) -> Result<(), BuildError> {
        let window_calls = if let Span::Calls(calls) = self.window { Some(calls) } else { None };
        for (setting, count) in [
            ("consecutive_failures", self.consecutive_failures),
            ("min_calls", self.min_calls),
            ("window_calls", window_calls),
            ("probes", Some(self.probes)),
        ] {
            if let Some(count) = count.filter(|count| !(1..=MOST_CALLS).contains(count)) {
                return Err(BuildError::new(
                    setting,
                    format!("{count} is not from 1 to {MOST_CALLS}"),
                ));
            }
        }
        for (setting, ratio) in [
            ("failure_ratio", self.failure_ratio),
            ("slow_call_ratio", self.slow_call_ratio),
            ("probe_success_ratio", Some(self.probe_success_ratio)),
        ] {
            if ratio.map(|ratio| BuildError::check_share(setting, ratio)).transpose()? == Some(0.0)
            {
                return Err(BuildError::new(setting, "it must be above 0"));
            }
        }
        for (setting, is_zero) in [
            ("window", self.window == Span::Time(Duration::ZERO)),
            ("slow_call", self.slow_call.is_zero()),
            ("open_for", self.open_for.is_zero()),
        ] {
            if is_zero {
                return Err(BuildError::new(setting, "it must be longer than zero"));
            }
        }
        if self.max_open_for.is_some_and(|longest| longest < self.open_for) {
            return Err(BuildError::new("max_open_for", "it is shorter than `open_for`"));
        }
        Ok(())
    }

    /// Why a closed breaker with this window and run of failures should open, if it should.
    ///
    /// Failures tend to come back sooner than successes, so after a pause the first outcomes are
    /// no fair sample. While a crowd of calls is `awaited` and none is slow, they count as well.
    pub(crate) fn trips(&self, window: Tally, awaited: u64, streak: u32) -> Option<&'static str> {
        let enough = window.calls >= self.calls_for_a_ratio();
        let thin = window.calls + awaited < self.calls_for_a_ratio();
        let crowd = awaited >= self.calls_for_a_ratio().max(CROWD) && window.slow == 0;
        let calls = window.calls + if crowd { awaited } else { 0 };
        let reaches = |count: u64, ratio| enough && count as f64 / calls as f64 >= ratio;
        let only_streak = self.consecutive_failures.is_some();
        let thin_streak = (thin && self.min_calls.is_none()).then_some(THIN_STREAK);
        let failure_ratio = self.failure_ratio.or((!only_streak).then_some(DEFAULT_FAILURE_RATIO));
        if self.consecutive_failures.or(thin_streak).is_some_and(|most| streak >= most) {
            Some("too many calls failed in a row")
        } else if failure_ratio.is_some_and(|ratio| reaches(window.failed, ratio)) {
            Some("too large a share of calls failed")
        } else if self.slow_call_ratio.is_some_and(|ratio| reaches(window.slow, ratio)) {
            Some("too large a share of calls was slow")
        } else {
            None
        }
    }

    pub(crate) fn calls_for_a_ratio(&self) -> u64 {
        let most = if let Span::Calls(calls) = self.window { calls } else { u32::MAX };
        self.min_calls.unwrap_or(DEFAULT_MIN_CALLS).min(most).into()
    }

    /// Enough unanswered calls to open a breaker by any rule.
    pub(crate) fn calls_to_watch(&self) -> usize {
        self.calls_for_a_ratio().max(self.consecutive_failures.unwrap_or(THIN_STREAK).into())
            as usize
    }

    pub(crate) fn probes_to_close(&self) -> u32 {
        let share = |successes: &u32| f64::from(*successes) / f64::from(self.probes);
        (1..self.probes).find(|n| share(n) >= self.probe_success_ratio).unwrap_or(self.probes)
    }

    /// How long to stay open after the probes have failed this many times running.
    pub(crate) fn open_time(&self, relapses: u32) -> Nanos {
        let doubled = self.open_for.saturating_mul(2u32.saturating_pow(relapses));
        nanos(doubled.min(self.max_open_for.unwrap_or(self.open_for)))
    }

    /// How long an unanswered probe keeps others out.
    pub(crate) fn probe_patience(&self) -> Nanos {
        nanos(self.open_for.max(Duration::from_secs(5)))
    }
}

impl fmt::Debug for BreakerRules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BreakerRules")
            .field("consecutive_failures", &self.consecutive_failures)
            .field("failure_ratio", &self.failure_ratio)
            .field("window", &self.window)
            .field("open_for", &self.open_for)
            .finish_non_exhaustive()
    }
}
