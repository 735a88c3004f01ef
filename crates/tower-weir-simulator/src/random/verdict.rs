//! What counts as unharmed, and as protected.

use std::fmt;
use std::ops::Range;

use super::Service;
use crate::distribution::quantile;
use crate::workload::{Attempt, Claim, Fate, share};

/// How a layer did on one service.
#[derive(Clone, Debug)]
pub struct Verdict {
    /// The service's seed.
    pub seed: u64,
    /// The promises that were broken, each with its figure.
    pub faults: Vec<(&'static str, f64)>,
    /// For an overload, the goodput, and the p90 latency as a multiple of the unloaded.
    pub overload: Option<(f64, f64)>,
}

impl Service {
    /// Judges a layer by its `attempts`. For a healthy service, `bare` must run it with no layer.
    ///
    /// Returns `None` for a service that was meant to be healthy but loses calls with no layer.
    pub fn judge(
        &self,
        attempts: &[Attempt],
        bare: impl FnOnce() -> Vec<Attempt>,
    ) -> Option<Verdict> {
        match self.overload() {
            Some(span) => Some(self.judge_overloaded(attempts, &span)),
            None => self.judge_healthy(attempts, &bare()),
        }
    }

    fn judge_healthy(&self, attempts: &[Attempt], bare: &[Attempt]) -> Option<Verdict> {
        let lost_anyway = share(staying(bare), Fate::TimedOut).filter(|&lost| lost <= 0.001)?;
        let refused = share(staying(attempts), Fate::Refused)?;
        let lost = share(staying(attempts), Fate::TimedOut)? - lost_anyway;
        // Nobody notices 20 ms, and the timer's steps would swamp a ratio of smaller times.
        let p99 = |attempts, path| {
            let to_route = staying(attempts).filter(|it| it.call.route == path);
            quantile(to_route.map(Attempt::latency), 0.99) + 0.02
        };
        let growth = self.routes.iter().map(|it| p99(attempts, it.path) / p99(bare, it.path));
        let growth = growth.fold(0.0, f64::max);
        let faults = broken([
            ("refused", refused, refused == 0.0),
            ("lost", lost, lost <= 0.001),
            ("slowed", growth, growth <= 1.5),
        ]);
        Some(Verdict { seed: self.seed, faults, overload: None })
    }

    fn judge_overloaded(&self, attempts: &[Attempt], span: &Range<f64>) -> Verdict {
        let during = || staying(attempts).filter(|it| span.contains(&it.began));
        let affected = || during().filter(|it| it.call.resource.is_some());
        let useful = || affected().filter(|it| it.fate == Fate::Answered);
        let done: f64 = useful().filter(|it| it.ended < span.end).map(|it| it.call.work).sum();
        // No layer can tell who will leave early, so their share of the capacity is not expected.
        let saboteur = self.callers.saboteur.map_or(0.0, |(share, _)| share);
        let capacity = self.capacity() * (1.0 - self.callers.fickle) * (1.0 - saboteur);
        let goodput = done / (capacity * (span.end - span.start));
        let unloaded = quantile(useful().map(|it| it.call.work), 0.9);
        let p90 = quantile(useful().map(Attempt::latency), 0.9);
        let p90 = if done > 0.0 { p90 / unloaded } else { f64::INFINITY };

        let is_unrelated = |it: &&Attempt| {
            self.routes
                .iter()
                .any(|route| route.path == it.call.route && route.bottleneck.is_none())
        };
        let unrelated = share(during().filter(is_unrelated), Fate::Answered).unwrap_or(1.0);
        let favoured = during().filter(|it| it.call.claim == Claim::Favoured);
        let favoured = share(favoured, Fate::Answered).unwrap_or(1.0);
        let timed_out = share(affected(), Fate::TimedOut).unwrap_or(0.0);
        let later =
            staying(attempts).filter(|it| it.began > span.end + 2.0 * self.callers.patience);
        let recovered = share(later, Fate::Answered).unwrap_or(1.0);
        let faults = broken([
            ("goodput", goodput, goodput >= 0.8),
            ("unrelated", unrelated, unrelated >= 0.99),
            ("favoured", favoured, favoured >= 0.95),
            ("timed out", timed_out, timed_out <= 0.15),
            ("recovered", recovered, recovered >= 0.99),
        ]);
        Verdict { seed: self.seed, faults, overload: Some((goodput, p90)) }
    }
}

/// The attempts of callers who do not leave early.
fn staying(attempts: &[Attempt]) -> impl Iterator<Item = &Attempt> {
    attempts.iter().filter(|attempt| attempt.call.claim != Claim::None)
}

fn broken<const N: usize>(promises: [(&'static str, f64, bool); N]) -> Vec<(&'static str, f64)> {
    let broken = promises.into_iter().filter(|&(_, _, kept)| !kept);
    broken.map(|(name, figure, _)| (name, figure)).collect()
}

/// The verdicts on many services.
#[derive(Clone, Debug, Default)]
pub struct Summary(pub Vec<Verdict>);

impl Summary {
    /// The share of the healthy services that were unharmed.
    pub fn unharmed(&self) -> f64 {
        self.faultless(false)
    }

    /// The share of the overloaded services that were protected.
    pub fn protected(&self) -> f64 {
        self.faultless(true)
    }

    /// The median goodput of the overloaded services.
    pub fn goodput(&self) -> f64 {
        quantile(self.0.iter().filter_map(|verdict| Some(verdict.overload?.0)), 0.5)
    }

    /// The median of their p90 latencies, as multiples of the unloaded.
    pub fn p90(&self) -> f64 {
        quantile(self.0.iter().filter_map(|verdict| Some(verdict.overload?.1)), 0.5)
    }

    fn faultless(&self, overloaded: bool) -> f64 {
        let all = || self.0.iter().filter(|verdict| verdict.overload.is_some() == overloaded);
        all().filter(|verdict| verdict.faults.is_empty()).count() as f64 / all().count() as f64
    }
}

/// The cells of a Markdown row: unharmed, protected, goodput and p90.
impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [unharmed, protected, goodput] =
            [self.unharmed(), self.protected(), self.goodput()].map(|share| 100.0 * share);
        write!(f, "{unharmed:.1}% | {protected:.1}% | {goodput:.0}% | {:.1}x", self.p90())
    }
}
