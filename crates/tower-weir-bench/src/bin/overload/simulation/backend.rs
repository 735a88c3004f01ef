//! Models of a server behind the layer. They read no clock; times are seconds.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// How a backend shares its capacity.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    /// Workers behind one queue.
    Fifo,
    /// Workers with a queue each, chosen at random.
    Sharded,
    /// Cores shared by all jobs. Throughput is 80% at two jobs a core and 50% at five.
    Thrashing,
    /// No limit on capacity.
    Wide,
}

/// A heap of jobs by a non-negative number, whose bits order as it does.
#[derive(Debug, Default)]
struct Earliest(BinaryHeap<Reverse<(u64, usize)>>);

impl Earliest {
    fn push(&mut self, at: f64, job: usize) {
        self.0.push(Reverse((at.to_bits(), job)));
    }

    fn peek(&self) -> Option<f64> {
        self.0.peek().map(|Reverse((at, _))| f64::from_bits(*at))
    }

    fn pop(&mut self) -> Option<usize> {
        self.0.pop().map(|Reverse((_, job))| job)
    }
}

/// A backend finishes every job that it has accepted, whether or not the caller is still there.
#[derive(Debug)]
pub(crate) struct Backend {
    kind: Kind,
    /// When each worker is next free.
    workers: Vec<f64>,
    /// Jobs by the `progress` at which they end.
    jobs: Earliest,
    /// The work that a job present from the start would have received by `now`.
    progress: f64,
    now: f64,
}

impl Backend {
    pub(crate) fn new(kind: Kind, workers: usize) -> Self {
        Self {
            kind,
            workers: vec![0.0; workers],
            jobs: Earliest::default(),
            progress: 0.0,
            now: 0.0,
        }
    }

    pub(crate) fn jobs(&self) -> usize {
        self.jobs.0.len()
    }

    /// Accepts a job. Of the workers, only the share `present(time)` starts jobs at that time.
    pub(crate) fn accept(
        &mut self,
        now: f64,
        job: usize,
        work: f64,
        shard: usize,
        present: impl Fn(f64) -> f64,
    ) {
        self.advance(now);
        let start = match self.kind {
            Kind::Thrashing | Kind::Wide => self.progress,
            Kind::Fifo | Kind::Sharded => {
                let count = self.workers.len();
                let free = |worker: usize| self.workers[worker].max(now);
                let worker = match self.kind {
                    Kind::Sharded => shard,
                    _ => (0..count)
                        .filter(|&worker| (worker as f64) < present(free(worker)) * count as f64)
                        .min_by(|&a, &b| free(a).total_cmp(&free(b)))
                        .unwrap_or(0),
                };
                let start = free(worker);
                self.workers[worker] = start + work;
                start
            }
        };
        self.jobs.push(start + work, job);
    }

    /// When the next job ends, if no other is accepted first.
    pub(crate) fn next_end(&self) -> Option<f64> {
        Some(self.now + (self.jobs.peek()? - self.progress).max(0.0) / self.speed())
    }

    /// Takes a job that has ended by `now`.
    pub(crate) fn finish(&mut self, now: f64) -> Option<usize> {
        self.advance(self.next_end().filter(|&end| end <= now)?);
        self.jobs.pop()
    }

    fn advance(&mut self, now: f64) {
        self.progress += (now - self.now).max(0.0) * self.speed();
        self.now = self.now.max(now);
    }

    /// Seconds of work that each job receives in a second.
    fn speed(&self) -> f64 {
        let crowding = self.jobs() as f64 / self.workers.len() as f64;
        match self.kind {
            Kind::Thrashing if crowding > 1.0 => 1.0 / crowding / (0.75 + 0.25 * crowding),
            _ => 1.0,
        }
    }
}
