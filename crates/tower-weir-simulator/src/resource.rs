//! Models of what a service can run out of. They read no clock.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

/// How a resource shares itself among jobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Workers behind one queue, like a pool of database connections.
    Pool,
    /// Cores that all jobs share. Throughput is 80% at two jobs a core and 50% at five.
    Thrashing,
    /// Like a model server. A full batch does the most work, though each job takes three times as long.
    Batching,
}

/// A resource. It finishes every job that it has accepted, even if the caller has gone.
#[derive(Clone, Debug)]
pub struct Resource {
    kind: Kind,
    width: usize,
    max_jobs: usize,
    /// From when which share of the width is there, earliest first. With none, all jobs stand still.
    changes: VecDeque<(f64, f64)>,
    present: f64,
    /// Running jobs, by the bits of the `progress` at which they end.
    running: BinaryHeap<Reverse<(u64, usize)>>,
    queued: VecDeque<(usize, f64)>,
    /// The work that a job would have received by `now` if it had run from the start.
    progress: f64,
    now: f64,
}

impl Resource {
    /// A resource that does the most work with `width` jobs at once.
    pub fn new(kind: Kind, width: usize) -> Self {
        Self {
            kind,
            width,
            max_jobs: usize::MAX,
            changes: VecDeque::new(),
            present: 1.0,
            running: BinaryHeap::new(),
            queued: VecDeque::new(),
            progress: 0.0,
            now: 0.0,
        }
    }

    /// Rejects a job while it has this many.
    pub fn rejecting_beyond(self, max_jobs: usize) -> Self {
        Self { max_jobs, ..self }
    }

    /// Leaves only this share of the width between two times. Add such spans in order.
    pub fn reduce(&mut self, from: f64, until: f64, share: f64) {
        self.changes.extend([(from, share), (until, 1.0)]);
    }

    /// The most seconds of work that it does in a second.
    pub fn capacity(&self) -> f64 {
        self.width as f64 * self.speed_with(self.width)
    }

    /// Takes a job, unless it is full. Call [`finish`](Self::finish) until `None` first.
    pub fn accept(&mut self, now: f64, job: usize, work: f64) -> bool {
        if self.running.len() + self.queued.len() >= self.max_jobs {
            return false;
        }
        self.advance(now);
        self.queued.push_back((job, work));
        self.start_queued();
        true
    }

    /// When a job next ends or the width next changes, if no job is accepted first.
    pub fn next_event(&self) -> f64 {
        self.next_end().min(self.next_change())
    }

    /// Takes a job that has ended by `now`.
    pub fn finish(&mut self, now: f64) -> Option<usize> {
        while self.next_event() <= now {
            let ends_first = self.next_end() <= self.next_change();
            self.advance(self.next_event());
            if ends_first {
                let Reverse((_, job)) = self.running.pop()?;
                self.start_queued();
                return Some(job);
            }
            self.present = self.changes.pop_front()?.1;
            self.start_queued();
        }
        None
    }

    fn next_change(&self) -> f64 {
        self.changes.front().map_or(f64::INFINITY, |&(at, _)| at)
    }

    fn next_end(&self) -> f64 {
        match self.running.peek() {
            Some(Reverse((end, _))) if self.present > 0.0 => {
                let work_left = (f64::from_bits(*end) - self.progress).max(0.0);
                self.now + work_left / self.speed_with(self.running.len())
            }
            _ => f64::INFINITY,
        }
    }

    fn start_queued(&mut self) {
        let room = match self.kind {
            Kind::Pool | Kind::Batching => self.present * self.width as f64,
            Kind::Thrashing => f64::INFINITY,
        };
        while (self.running.len() as f64) < room
            && let Some((job, work)) = self.queued.pop_front()
        {
            self.running.push(Reverse(((self.progress + work).to_bits(), job)));
        }
    }

    fn advance(&mut self, now: f64) {
        if self.present > 0.0 {
            self.progress += (now - self.now).max(0.0) * self.speed_with(self.running.len());
        }
        self.now = self.now.max(now);
    }

    /// The seconds of work that each of this many running jobs receives in a second.
    fn speed_with(&self, jobs: usize) -> f64 {
        let crowding = jobs as f64 / (self.present * self.width as f64);
        match self.kind {
            Kind::Thrashing if crowding > 1.0 => 1.0 / crowding / (0.75 + 0.25 * crowding),
            Kind::Batching => 1.0 / (1.0 + 2.0 * jobs.saturating_sub(1) as f64 / self.width as f64),
            Kind::Pool | Kind::Thrashing => 1.0,
        }
    }
}
