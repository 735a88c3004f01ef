//! What a run comes to.

use std::fmt;

use super::scenario::{Backend, Scenario, Size, Target};
use crate::distribution::quantile;
use crate::workload::{Attempt, Claim, Fate, share};

/// How a layer did in a scenario.
#[derive(Debug, Clone, Copy)]
pub struct Score {
    /// Work answered in time, over the lesser of load and capacity.
    pub goodput: f64,
    /// Of requests that were not refused, as a multiple of the unloaded p99.
    pub p99: f64,
    /// The share of attempts that was refused.
    pub refused: f64,
    /// The share of attempts that timed out.
    pub timed_out: f64,
    /// The share of health checks, critical requests or light tenants that was answered.
    pub favoured: Option<f64>,
}

impl Score {
    /// Scores the attempts of one run.
    pub fn of(attempts: &[Attempt], scenario: &Scenario, size: Size) -> Self {
        let size = scenario.fit(size);
        let scored = scenario.scored_from * size.stretch..scenario.end * size.stretch;
        let is_work =
            |it: &&Attempt| it.call.resource.is_some() || scenario.backend == Backend::Wide;
        let in_time =
            attempts.iter().filter(|it| it.fate == Fate::Answered && scored.contains(&it.ended));
        let work_done: f64 = in_time.filter(is_work).map(|it| it.call.work).sum();

        let sent = || attempts.iter().filter(|it| scored.contains(&it.call.at));
        let served = sent().filter(|it| matches!(it.fate, Fate::Answered | Fate::TimedOut));
        let p99 = quantile(served.filter(is_work).map(Attempt::latency), 0.99);
        // Even an idle server answers on the timer's next millisecond.
        let unloaded = sent().filter(is_work).map(|it| (it.call.work * 1e3).ceil() / 1e3);
        Self {
            goodput: work_done / possible_work(scenario, size),
            p99: p99 / quantile(unloaded, 0.99),
            refused: share(sent(), Fate::Refused).unwrap_or(0.0),
            timed_out: share(sent(), Fate::TimedOut).unwrap_or(0.0),
            favoured: share(sent().filter(|it| it.call.claim == Claim::Favoured), Fate::Answered),
        }
    }

    /// The worse of two scores in each respect.
    pub fn worst(self, other: Self) -> Self {
        Self {
            goodput: self.goodput.min(other.goodput),
            p99: self.p99.max(other.p99),
            refused: self.refused.max(other.refused),
            timed_out: self.timed_out.max(other.timed_out),
            favoured: self.favoured.zip(other.favoured).map(|(a, b)| a.min(b)),
        }
    }

    /// Whether the target is met.
    pub fn meets(&self, target: Target) -> bool {
        match target {
            Target::Overload(goodput) => {
                self.goodput >= goodput
                    && self.p99 <= 5.0
                    && self.favoured.is_none_or(|share| share >= 0.99)
            }
            Target::Goodput(goodput) => self.goodput >= goodput,
            Target::NoneRefused => self.refused == 0.0,
            Target::None => true,
        }
    }

    /// The figures that matter in a scenario with this target.
    pub fn cell(&self, target: Target) -> String {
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
    busy_time * STEP * size.stretch * scenario.capacity(size)
}
