//! Follows open requests, and sets aside those that do not load the service, such as long polls.
//!
//! A request that has run many times as long as is usual, and has been overtaken by a younger
//! one, is not standing in any line. It is *parked*: it no longer counts against the limit.

use std::collections::VecDeque;

use super::latency::Samples;

/// The age at which an overtaken request is parked, in mean latencies.
const HORIZON: f64 = 10.0;
/// The same in typical latencies: until the mean is known, and at most.
const FIRST_HORIZON: f64 = 64.0;
const FARTHEST_HORIZON: f64 = 256.0;
/// About how many answers those latencies are taken from.
const MEMORY: f64 = 256.0;
/// The most admissions followed behind the oldest open one.
const LONGEST: usize = 1 << 16;

/// A request that has neither ended nor been parked.
#[derive(Debug, Clone, Copy)]
pub(super) struct Open {
    pub(super) since: f64,
    /// How long it waited for its slot.
    pub(super) queued: f64,
    /// The requests in flight as it was admitted.
    pub(super) level: f64,
    /// How many requests it stands for, when only some are followed.
    pub(super) weight: u16,
    /// Whether the service was at its usual speed as it was admitted.
    pub(super) is_usual: bool,
}

#[derive(Debug)]
pub(super) struct Parking {
    /// Admissions in order, from number `first` on. Those that have ended are `None`.
    followed: VecDeque<Option<Open>>,
    first: u64,
    parked: usize,
    /// How many have ever been parked.
    ever_parked: f64,
    answers: Samples,
    typical: f64,
    horizon: f64,
    youngest_answered: u64,
}

impl Parking {
    pub(super) fn new() -> Self {
        let followed = VecDeque::with_capacity(256);
        Self {
            followed,
            first: 0,
            parked: 0,
            ever_parked: 0.0,
            answers: Samples::default(),
            typical: 0.0,
            horizon: f64::INFINITY,
            youngest_answered: 0,
        }
    }

    pub(super) fn parked(&self) -> usize {
        self.parked
    }

    /// Follows an admission, and returns its number.
    pub(super) fn admit(&mut self, request: Open) -> u64 {
        self.followed.push_back(Some(Open { level: request.level + self.ever_parked, ..request }));
        self.first + self.followed.len() as u64 - 1
    }

    /// Stops following a request, and returns it unless it was parked. Its level leaves out those
    /// who have been parked since, all of whom were ahead of it.
    pub(super) fn end(&mut self, number: u64, weight: u16) -> Option<Open> {
        let Some(index) = number.checked_sub(self.first) else {
            self.parked -= usize::from(weight);
            return None;
        };
        let request = self.followed[index as usize].take()?;
        Some(Open { level: (request.level - self.ever_parked).max(1.0), ..request })
    }

    /// Whether a younger request has been answered.
    pub(super) fn is_overtaken(&self, number: u64) -> bool {
        number < self.youngest_answered
    }

    pub(super) fn answered(&mut self, number: u64) {
        self.youngest_answered = self.youngest_answered.max(number);
    }

    /// Learns the horizon from a latency that is not swollen by queueing.
    pub(super) fn learn(&mut self, latency: f64) {
        self.answers.fade(1.0 - 1.0 / MEMORY);
        self.answers.add(latency, false);
        let Some(usual) = self.answers.latency() else { return };
        self.typical = usual.typical();
        // The first answers are the quick ones, so their mean would park all costly requests.
        self.horizon = if usual.samples < MEMORY / 2.0 {
            FIRST_HORIZON * self.typical
        } else {
            (HORIZON * usual.mean).max(usual.improbable()).min(FARTHEST_HORIZON * self.typical)
        };
    }

    /// Parks the oldest open request if it is due, and returns its number and its age.
    ///
    /// The horizon moves out with `typical_now`, since costly requests slow down with the rest.
    pub(super) fn park_next(
        &mut self,
        now: f64,
        typical_now: impl Fn() -> f64,
    ) -> Option<(u64, f64)> {
        while self.followed.front()?.is_none() {
            self.pop();
        }
        let Open { since, weight, .. } = self.followed[0]?;
        let due = self.is_overtaken(self.first)
            && now - since > self.horizon
            && now - since > self.horizon * typical_now() / self.typical;
        (due || self.followed.len() > LONGEST).then(|| {
            self.parked += usize::from(weight);
            self.ever_parked += f64::from(weight);
            (self.pop(), now - since)
        })
    }

    fn pop(&mut self) -> u64 {
        self.followed.pop_front();
        self.first += 1;
        self.first - 1
    }
}
