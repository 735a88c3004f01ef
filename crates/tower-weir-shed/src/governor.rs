//! Puts the controller in charge of a gate.

use std::sync::Arc;
use std::time::Duration;

use tower_weir_concurrency::gate::{Load, Regulator, Rules, Shortcut, Standing, slots};
use tower_weir_core::{BuildError, EventKind, Gauges, Nanos, Priority, Reason, Reporter, nanos};

use crate::controller::{Controller, Moment, Range};
use crate::measure::{Ending, Followed};
use crate::sampler::Sampler;

/// How many times longer than an ordinary request each priority may wait while shedding.
const PATIENCE_BY_PRIORITY: [Nanos; Priority::ALL.len()] = [1, 1, 3, 10];
/// Handlers that keep a thread busy this long on average yield first. The yield then costs 2%.
const WORTH_A_YIELD: Nanos = 100_000;
/// A longer poll counts as this long, since it may be the thread that was paused.
const LONGEST_POLL: Nanos = 5_000_000;
/// About how many requests that average remembers.
const BUSY_MEMORY: Nanos = 32;

/// What the operator may set.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bounds {
    pub(crate) range: Range,
    pub(crate) queue: usize,
    pub(crate) wait: Duration,
}

impl Default for Bounds {
    fn default() -> Self {
        let range = Range { least: 0, greatest: usize::MAX };
        Self { range, queue: 100_000, wait: Duration::from_secs(30) }
    }
}

impl Bounds {
    pub(crate) fn check(self) -> Result<Self, BuildError> {
        let Range { least, greatest } = self.range;
        if least > greatest {
            let problem = format!("{least} is above `max_limit`, which is {greatest}");
            return Err(BuildError::new("min_limit", problem));
        }
        // Without a queue, every experiment would refuse the requests of a healthy service.
        let no_queue = "the shedder queues requests while it measures, so this cannot be zero";
        if self.queue == 0 {
            return Err(BuildError::new("queue", no_queue));
        }
        if self.wait.is_zero() {
            return Err(BuildError::new("wait", no_queue));
        }
        Ok(self)
    }
}

/// What a followed request carries, and fills in as it runs.
#[derive(Debug)]
pub struct Ticket {
    followed: Followed,
    pub(crate) ending: Ending,
    /// Handlers that never await keep their backlog in the executor, where only a yield shows it.
    pub(crate) yields: bool,
    /// The microseconds spent in its polls.
    pub(crate) busy: u32,
}

#[derive(Debug)]
pub struct Governor {
    bounds: Bounds,
    controller: Controller,
    sampler: Sampler,
    mean_busy: Nanos,
    announced_shedding: bool,
    reporter: Arc<Reporter>,
}

impl Governor {
    pub(crate) fn new(bounds: Bounds, reporter: &Arc<Reporter>) -> Self {
        Self {
            bounds,
            controller: Controller::new(bounds.range),
            sampler: Sampler::new(),
            mean_busy: 0,
            announced_shedding: false,
            reporter: reporter.clone(),
        }
    }

    pub(crate) fn change_bounds(
        &mut self,
        change: impl FnOnce(&mut Bounds),
    ) -> Result<(), BuildError> {
        let mut bounds = self.bounds;
        change(&mut bounds);
        self.bounds = bounds.check()?;
        self.controller.range = bounds.range;
        Ok(())
    }

    /// In shadow mode, whether a request that found no slot would have been shed.
    pub(crate) fn would_shed(&mut self, load: Load) -> bool {
        self.sampler.follow_all(load.now);
        self.bounds.range.greatest == 0 || self.controller.looks_overloaded(load.in_flight)
    }

    pub(crate) fn gauges(&mut self, load: Load) -> Gauges {
        Gauges {
            limit: Some(self.rules(load).limit.into()),
            in_flight: Some(load.in_flight as u64),
            queued: Some(load.queued as u64),
            state: Some(self.controller.state()),
            baseline: self.baseline(),
            ..Gauges::default()
        }
    }

    fn baseline(&self) -> Option<Duration> {
        self.controller.baseline().map(|seconds| Duration::from_nanos(from_seconds(seconds)))
    }

    fn yields(&self) -> bool {
        self.mean_busy > WORTH_A_YIELD
    }

    fn queue(&self) -> usize {
        if self.bounds.range.greatest == 0 { 0 } else { self.bounds.queue }
    }
}

impl Regulator for Governor {
    type Ticket = Ticket;

    fn shortcut(&self) -> Shortcut {
        let (limit, tell_one_in) = (slots(self.controller.slots()), self.sampler.one_in());
        Shortcut { limit, tell_one_in, queues: self.queue() > 0 }
    }

    fn rules(&mut self, load: Load) -> Rules {
        let controller = &mut self.controller;
        let limit = slots(controller.review(moment(load)));
        let wait = if self.bounds.range.greatest == 0 { 0 } else { nanos(self.bounds.wait) };
        let (patience, too_late, standing) = match controller.patience().map(from_seconds) {
            Some(patience) => {
                let patience =
                    PATIENCE_BY_PRIORITY.map(|times| patience.saturating_mul(times).min(wait));
                (patience, Reason::Overloaded, Standing::Always)
            }
            None => {
                // While the limit is catching up with the traffic, the oldest will soon be served.
                let age = controller.baseline().filter(|_| !controller.is_expanding());
                let age = age.map_or(Nanos::MAX, from_seconds);
                let hopeless = controller.hopeless_wait().map_or(Nanos::MAX, from_seconds);
                let standing =
                    Standing::Beyond { backlog: controller.long_backlog(), age, hopeless };
                ([wait; Priority::ALL.len()], Reason::WaitedTooLong, standing)
            }
        };
        let review_after = from_seconds(controller.doubling_time());
        Rules { limit, queue: self.queue(), patience, too_late, standing, review_after }
    }

    fn admitted(&mut self, load: Load, queued: Option<Nanos>) -> Option<Ticket> {
        let yields = self.yields();
        if yields || queued.is_some() || !self.controller.is_open() {
            self.sampler.follow_all(load.now);
        }
        let weight = self.sampler.one_in();
        self.sampler.followed(load.now);
        let followed = self.controller.admit(moment(load), queued.map(seconds), weight);
        Some(Ticket { followed, ending: Ending::Abandoned, yields, busy: 0 })
    }

    fn ended(&mut self, load: Load, ticket: Ticket) {
        let busy = (1_000 * Nanos::from(ticket.busy)).min(LONGEST_POLL);
        self.mean_busy = (self.mean_busy * (BUSY_MEMORY - 1) + busy) / BUSY_MEMORY;
        self.controller.passive = self.reporter.is_shadow();
        self.controller.end(moment(load), ticket.followed, ticket.ending);
    }

    fn news(&mut self) -> Option<EventKind> {
        let (shedding, cause) = (self.controller.is_shedding(), self.controller.cause());
        if shedding == std::mem::replace(&mut self.announced_shedding, shedding) {
            return None;
        }
        let (limit, baseline) = (self.controller.slots() as u64, self.baseline()?);
        Some(if shedding {
            EventKind::SheddingStarted { limit, baseline, cause }
        } else {
            EventKind::SheddingStopped { cause }
        })
    }
}

fn moment(load: Load) -> Moment {
    Moment { now: seconds(load.now), in_flight: load.in_flight, backlog: load.backlog }
}

fn seconds(nanos: Nanos) -> f64 {
    nanos as f64 / 1e9
}

fn from_seconds(seconds: f64) -> Nanos {
    (seconds * 1e9) as Nanos
}
