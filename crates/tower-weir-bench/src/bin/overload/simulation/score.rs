//! What a run comes to.

use std::fmt;

use super::scenario::{Scenario, Size, Target};
use super::traffic::{Job, Task};
use crate::p99;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Fate {
    Answered,
    Failed,
    Refused,
    TimedOut,
}

/// One attempt at a job.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Attempt {
    pub(crate) job: Job,
    pub(crate) began: f64,
    pub(crate) ended: f64,
    pub(crate) fate: Fate,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Score {
    /// Work answered in time, over the lesser of load and capacity.
    pub(crate) goodput: f64,
    /// Of requests that were not refused, as a multiple of the unloaded p99.
    pub(crate) p99: f64,
    pub(crate) refused: f64,
    pub(crate) timed_out: f64,
    /// The share of health checks, critical requests or light tenants that was answered.
    pub(crate) favoured: Option<f64>,
}

impl Score {
    pub(crate) fn of(attempts: &[Attempt], scenario: &Scenario, size: Size) -> Self {
        let scored = scenario.scored_from * size.stretch..scenario.end * size.stretch;
        let work = |attempt: &Attempt| match attempt.job.task {
            Task::Work(work) => Some(work),
            _ => None,
        };
        let in_time =
            attempts.iter().filter(|a| a.fate == Fate::Answered && scored.contains(&a.ended));
        let goodput = in_time.filter_map(work).sum::<f64>() / possible_work(scenario, size);

        let attempts: Vec<_> = attempts.iter().filter(|a| scored.contains(&a.job.at)).collect();
        let working = || attempts.iter().filter(|attempt| work(attempt).is_some());
        let served = working().filter(|a| matches!(a.fate, Fate::Answered | Fate::TimedOut));
        let mut latencies: Vec<_> = served.map(|attempt| attempt.ended - attempt.began).collect();
        // Even an idle server answers on the timer's next millisecond.
        let mut unloaded: Vec<_> =
            working().filter_map(|a| Some((work(a)? * 1e3).ceil() / 1e3)).collect();
        let favoured: Vec<_> = attempts.iter().copied().filter(|a| a.job.is_favoured()).collect();
        let share = |attempts: &[&Attempt], fate| {
            attempts.iter().filter(|a| a.fate == fate).count() as f64 / attempts.len() as f64
        };
        Self {
            goodput,
            p99: p99(&mut latencies) / p99(&mut unloaded),
            refused: share(&attempts, Fate::Refused),
            timed_out: share(&attempts, Fate::TimedOut),
            favoured: (!favoured.is_empty()).then(|| share(&favoured, Fate::Answered)),
        }
    }

    /// The worse of two scores in each respect.
    pub(crate) fn worst(self, other: Self) -> Self {
        Self {
            goodput: self.goodput.min(other.goodput),
            p99: self.p99.max(other.p99),
            refused: self.refused.max(other.refused),
            timed_out: self.timed_out.max(other.timed_out),
            favoured: self.favoured.zip(other.favoured).map(|(a, b)| a.min(b)),
        }
    }

    pub(crate) fn meets(&self, target: Target) -> bool {
        match target {
            Target::Overload { goodput, p99 } => {
                self.goodput >= goodput
                    && self.p99 <= p99
                    && self.favoured.is_none_or(|share| share >= 0.99)
            }
            Target::Goodput(goodput) => self.goodput >= goodput,
            Target::NoneRefused => self.refused == 0.0,
            Target::None => true,
        }
    }

    /// The figures that matter in a scenario with this target.
    pub(crate) fn cell(&self, target: Target) -> String {
        if target == Target::NoneRefused {
            let refused =
                if self.refused == 0.0 { "none".into() } else { Percent(self.refused).to_string() };
            return format!("{refused}, {}", Percent(self.timed_out));
        }
        let favoured =
            self.favoured.map(|share| format!(", {}", Percent(share))).unwrap_or_default();
        format!("{:.0}%, {:.1}x{favoured}", 100.0 * self.goodput, self.p99)
    }
}

struct Percent(f64);

impl fmt::Display for Percent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", (1000.0 * self.0).round() / 10.0)
    }
}

/// The seconds of work that a perfect server would do in the scored time.
fn possible_work(scenario: &Scenario, size: Size) -> f64 {
    const STEP: f64 = 0.01;
    let times = (0..).map(|step| scenario.scored_from + (f64::from(step) + 0.5) * STEP);
    let busy = |time| scenario.load_at(time).min(scenario.present_at(time));
    let busy_time: f64 = times.take_while(|&time| time < scenario.end).map(busy).sum();
    busy_time * STEP * size.stretch * size.workers as f64
}
