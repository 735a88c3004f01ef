//! One measurement: a run of consecutive admissions, followed until they end.

use super::latency::{Latency, Samples};

/// The most members that a round has.
const LARGEST: usize = 512;

#[derive(Debug, Clone, Copy)]
enum Member {
    Running {
        since: f64,
    },
    Ended {
        latency: f64,
        lost: bool,
    },
    /// Ended in a way that says nothing about load.
    Void,
}

/// What a round found.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Reading {
    pub(crate) latency: Latency,
    /// The mean number of requests in flight as members were admitted.
    pub(crate) level: f64,
    /// The share of members that had to queue.
    pub(crate) waited: f64,
}

impl Reading {
    /// Answers a second, by Little's law.
    pub(crate) fn throughput(&self) -> f64 {
        self.level * (1.0 - self.latency.lost) / self.latency.mean
    }
}

#[derive(Debug)]
pub(crate) struct Round {
    /// The admission number of the first member.
    first: u64,
    size: usize,
    /// Admissions still to pass before the first member.
    skip: usize,
    members: Vec<Member>,
    levels: f64,
    waited: usize,
    ended: usize,
    /// Requests that were admitted after the last member and have ended.
    overtakers: usize,
}

impl Round {
    pub(super) fn new(size: usize) -> Self {
        Self::reusing(Vec::with_capacity(LARGEST), size)
    }

    fn reusing(mut members: Vec<Member>, size: usize) -> Self {
        members.clear();
        Self {
            first: u64::MAX,
            size,
            skip: 0,
            members,
            levels: 0.0,
            waited: 0,
            ended: 0,
            overtakers: 0,
        }
    }

    pub(super) fn restart(&mut self, size: usize, skip: usize) {
        *self = Self::reusing(std::mem::take(&mut self.members), size.min(LARGEST));
        self.skip = skip;
    }

    pub(super) fn skip_one(&mut self) {
        self.skip = self.skip.max(self.members.is_empty().into());
    }

    pub(crate) fn is_full(&self) -> bool {
        self.members.len() == self.size
    }

    pub(super) fn admit(&mut self, number: u64, now: f64, level: f64, waited: bool) {
        if self.skip > 0 {
            self.skip -= 1;
        } else if !self.is_full() {
            self.first = self.first.min(number);
            self.levels += level;
            self.waited += usize::from(waited);
            self.members.push(Member::Running { since: now });
        }
    }

    /// Records an end. A request without a `latency` is no sample.
    pub(super) fn end(&mut self, number: u64, latency: Option<f64>, lost: bool) {
        let Some(index) = number.checked_sub(self.first) else { return };
        match self.members.get_mut(index as usize) {
            Some(member) => {
                *member = latency.map_or(Member::Void, |latency| Member::Ended { latency, lost });
                self.ended += 1;
            }
            None => self.overtakers += usize::from(latency.is_some()),
        }
    }

    /// Whether every member has ended, but for a few that have been overtaken many times.
    pub(crate) fn is_over(&self) -> bool {
        let running = self.size - self.ended;
        running == 0 || (running <= self.size / 20 && self.overtakers >= self.size / 2)
    }

    /// The reading so far, in which members still running count at their age.
    pub(crate) fn reading(&self, now: f64) -> Option<Reading> {
        let (mut samples, mut latencies) = (Samples::default(), [0.0; LARGEST]);
        for member in &self.members {
            let (latency, lost) = match *member {
                Member::Running { since } => (now - since, false),
                Member::Ended { latency, lost } => (latency, lost),
                Member::Void => continue,
            };
            latencies[samples.count() as usize] = latency;
            samples.add(latency, lost);
        }
        let latencies = &mut latencies[..samples.count() as usize];
        let latency = samples.latency()?.with_quartile_of(latencies);
        let admitted = self.members.len() as f64;
        Some(Reading {
            latency,
            level: self.levels / admitted,
            waited: self.waited as f64 / admitted,
        })
    }
}
