//! When a breaker opens and closes.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tower_weir_core::{BuildError, Nanos, Outcome, Reply, nanos};

use crate::circuit::Counts;

const DEFAULT_FAILURE_RATIO: f64 = 0.5;
const DEFAULT_MIN_CALLS: u32 = 20;
const DEFAULT_WINDOW: Duration = Duration::from_secs(10);
/// What `slow_call_ratio` takes for slow when `slow_call` is not given.
const DEFAULT_SLOW_CALL: Duration = Duration::from_secs(60);
const MIN_PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_CALLS: u32 = 100_000;
/// The failures in a row that open a breaker whose window holds too few calls for a ratio.
const LOW_TRAFFIC_FAILURES: u32 = 5;
/// The fewest calls in flight that can outweigh the failures so far.
const MIN_AWAITED: u64 = 20;

pub(crate) type Classifier = Arc<dyn Fn(Reply<'_>) -> Option<Outcome> + Send + Sync>;

/// When a breaker opens and closes. The layer's builder has the same methods.
///
/// ```
/// # use tower_weir_breaker::CircuitBreakerLayer;
/// let handle = CircuitBreakerLayer::new().handle();
/// handle.set_rules(handle.rules().failure_ratio(0.2).probes(5))?;
/// # Ok::<(), tower_weir_core::BuildError>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct BreakerRules {
    pub(crate) consecutive_failures: Option<u32>,
    pub(crate) failure_ratio: Option<f64>,
    pub(crate) slow_call_ratio: Option<f64>,
    pub(crate) slow_call: Option<Duration>,
    pub(crate) min_calls: Option<u32>,
    pub(crate) window: WindowSize,
    pub(crate) open_for: Duration,
    pub(crate) max_open_for: Option<Duration>,
    pub(crate) probes: u32,
    pub(crate) probe_success_ratio: f64,
    pub(crate) classify: Option<Classifier>,
}

/// How far back a window reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WindowSize {
    Time(Duration),
    Calls(u32),
}

/// A rule that the recent calls have met.
pub(crate) struct Trip {
    pub(crate) cause: &'static str,
    /// How many of the latest bad calls it took.
    pub(crate) bad_calls: usize,
    /// The share of callers that must be failing for everyone to be refused.
    pub(crate) share: f64,
}

impl Default for BreakerRules {
    fn default() -> Self {
        Self {
            consecutive_failures: None,
            failure_ratio: None,
            slow_call_ratio: None,
            slow_call: None,
            min_calls: None,
            window: WindowSize::Time(DEFAULT_WINDOW),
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

        /// A call is slow when its response head takes longer than this. Without it, an answer is
        /// never too late. Time spent waiting for the caller's upload does not count.
        pub fn slow_call(mut self, threshold: std::time::Duration) -> Self {
            self$(.$path)?.slow_call = Some(threshold);
            self
        }

        /// Opens when this share of the window's calls are slow, which is over 60 seconds unless
        /// [`slow_call`](Self::slow_call) is given. Without it, slow calls are failures.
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
            self$(.$path)?.window = $crate::rules::WindowSize::Time(window);
            self
        }

        /// Takes ratios over this many of the latest calls, in place of a time.
        pub fn window_calls(mut self, calls: u32) -> Self {
            self$(.$path)?.window = $crate::rules::WindowSize::Calls(calls);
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
        let window_calls =
            if let WindowSize::Calls(calls) = self.window { Some(calls) } else { None };
        for (setting, count) in [
            ("consecutive_failures", self.consecutive_failures),
            ("min_calls", self.min_calls),
            ("window_calls", window_calls),
            ("probes", Some(self.probes)),
        ] {
            if let Some(count) = count.filter(|count| !(1..=MAX_CALLS).contains(count)) {
                return Err(BuildError::new(
                    setting,
                    format!("{count} is not from 1 to {MAX_CALLS}"),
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
            ("window", self.window == WindowSize::Time(Duration::ZERO)),
            ("slow_call", self.slow_call == Some(Duration::ZERO)),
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

    /// The rule that this window and this run of failures meet, if any.
    ///
    /// Failures tend to come back sooner than successes, so after a pause the first outcomes are
    /// no fair sample. While many calls are `awaited` and none is slow, those count as well.
    pub(crate) fn trip(&self, window: Counts, awaited: u64, in_a_row: u32) -> Option<Trip> {
        let min_calls = self.calls_for_a_ratio();
        let is_low_traffic = window.calls + awaited < min_calls && self.min_calls.is_none();
        let max_in_a_row =
            self.consecutive_failures.or(is_low_traffic.then_some(LOW_TRAFFIC_FAILURES));
        if max_in_a_row.is_some_and(|max| in_a_row >= max) {
            let cause = "too many calls failed in a row";
            return Some(Trip {
                cause,
                bad_calls: in_a_row as usize,
                share: DEFAULT_FAILURE_RATIO,
            });
        }
        if window.calls < min_calls {
            return None;
        }
        let counts_awaited = awaited >= min_calls.max(MIN_AWAITED) && window.slow == 0;
        let calls = window.calls + if counts_awaited { awaited } else { 0 };
        let by_ratio = |bad_calls: u64, ratio: Option<f64>, cause| {
            let share = ratio.filter(|&ratio| bad_calls as f64 / calls as f64 >= ratio)?;
            Some(Trip { cause, bad_calls: bad_calls as usize, share })
        };
        let by_default = self.consecutive_failures.is_none().then_some(DEFAULT_FAILURE_RATIO);
        let failure_ratio = self.failure_ratio.or(by_default);
        by_ratio(window.failed, failure_ratio, "too large a share of calls failed").or_else(|| {
            by_ratio(window.slow, self.slow_call_ratio, "too large a share of calls was slow")
        })
    }

    /// The wait after which a call is slow, if any call can be.
    pub(crate) fn slow_threshold(&self) -> Option<Nanos> {
        self.slow_call.or(self.slow_call_ratio.map(|_| DEFAULT_SLOW_CALL)).map(nanos)
    }

    pub(crate) fn is_slow(&self, waited: Nanos) -> bool {
        self.slow_threshold().is_some_and(|threshold| waited > threshold)
    }

    /// One call, as the window counts it.
    pub(crate) fn counts_of(&self, failed: bool, slow: bool) -> Counts {
        let failed = failed || (slow && self.slow_call_ratio.is_none());
        Counts { calls: 1, failed: failed.into(), slow: slow.into() }
    }

    /// How long after its latest call a caller still has a say.
    pub(crate) fn vote_lifetime(&self) -> Nanos {
        nanos(match self.window {
            WindowSize::Time(window) => window,
            WindowSize::Calls(_) => DEFAULT_WINDOW,
        })
    }

    pub(crate) fn calls_for_a_ratio(&self) -> u64 {
        let most = if let WindowSize::Calls(calls) = self.window { calls } else { u32::MAX };
        self.min_calls.unwrap_or(DEFAULT_MIN_CALLS).min(most).into()
    }

    /// Enough unanswered calls to open a breaker by any rule.
    pub(crate) fn calls_to_watch(&self) -> usize {
        self.calls_for_a_ratio()
            .max(self.consecutive_failures.unwrap_or(LOW_TRAFFIC_FAILURES).into()) as usize
    }

    pub(crate) fn probes_to_close(&self) -> u32 {
        let share = |successes: &u32| f64::from(*successes) / f64::from(self.probes);
        (1..self.probes).find(|n| share(n) >= self.probe_success_ratio).unwrap_or(self.probes)
    }

    /// How long to stay open after the probes have failed this many times running.
    pub(crate) fn open_time(&self, failed_rounds: u32) -> Nanos {
        let doubled = self.open_for.saturating_mul(2u32.saturating_pow(failed_rounds));
        nanos(doubled.min(self.max_open_for.unwrap_or(self.open_for)))
    }

    /// How long an unanswered probe keeps others out.
    pub(crate) fn probe_timeout(&self) -> Nanos {
        nanos(self.open_for.max(MIN_PROBE_TIMEOUT))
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
