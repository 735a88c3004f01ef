//! Counting requests in flight, apart from long polls.

use std::collections::VecDeque;

/// The more cohorts a span of time is split into, the fewer requests are forgotten at once.
const COHORTS_PER_SPAN: f64 = 4.0;

/// The requests that started at about the same time and are still running.
#[derive(Debug)]
struct Cohort {
    first_start: f64,
    last_start: f64,
    count: u32,
    /// The sum of the times by which they started after the first.
    offsets: f64,
}

/// The requests that count against a window. It needs no list of them to forget the oldest.
#[derive(Debug, Default)]
pub(super) struct InFlight {
    /// The oldest first.
    cohorts: VecDeque<Cohort>,
    count: u32,
}

impl InFlight {
    pub(super) fn count(&self) -> f64 {
        self.count.into()
    }

    /// How long the requests have been running, on average.
    pub(super) fn mean_age(&self, now: f64) -> f64 {
        let ages = |it: &Cohort| f64::from(it.count) * (now - it.first_start) - it.offsets;
        self.cohorts.iter().map(ages).sum::<f64>().max(0.0) / self.count().max(1.0)
    }

    /// Counts a request that starts now. `span` is about how old it may grow before it is forgotten.
    pub(super) fn add(&mut self, now: f64, span: f64) {
        self.count += 1;
        match self.cohorts.back_mut() {
            Some(cohort) if now - cohort.first_start < span / COHORTS_PER_SPAN => {
                cohort.last_start = now;
                cohort.count += 1;
                cohort.offsets += now - cohort.first_start;
            }
            _ => self.cohorts.push_back(Cohort {
                first_start: now,
                last_start: now,
                count: 1,
                offsets: 0.0,
            }),
        }
    }

    /// Returns whether the request still counted.
    pub(super) fn remove(&mut self, started: f64) -> bool {
        let Some(index) = self.cohorts.iter().rposition(|it| it.first_start <= started) else {
            return false;
        };
        self.count -= 1;
        let cohort = &mut self.cohorts[index];
        cohort.count -= 1;
        cohort.offsets -= started - cohort.first_start;
        if cohort.count == 0 {
            self.cohorts.remove(index);
        }
        true
    }

    /// Stops counting the requests that started before this time, and returns whether there were any.
    pub(super) fn forget_before(&mut self, time: f64) -> bool {
        let before = self.count;
        while let Some(cohort) = self.cohorts.front().filter(|it| it.last_start < time) {
            self.count -= cohort.count;
            self.cohorts.pop_front();
        }
        self.count < before
    }
}
