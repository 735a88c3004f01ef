//! What happens to the simulated server, and how the shedder should come out of it.

use crate::resource::Kind;

/// The time at which most scenarios change. Times here are seconds at the usual size.
const CHANGE: f64 = 4.0;

/// The server and its callers.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Size {
    /// Its name in tables.
    pub name: &'static str,
    pub(super) workers: usize,
    /// The mean service time.
    pub(super) service: f64,
    /// How long callers wait.
    pub(super) deadline: f64,
    /// How many times longer than usual the scenario lasts.
    pub(super) stretch: f64,
}

/// The size at which targets are set.
pub const USUAL: Size =
    Size { name: "16 x 20 ms", workers: 16, service: 0.02, deadline: 1.0, stretch: 1.0 };

/// Every size that is tried.
pub const SIZES: [Size; 6] = [
    USUAL,
    Size { name: "4 x 20 ms", workers: 4, ..USUAL },
    Size { name: "16 x 1 ms", service: 0.001, stretch: 0.15, ..USUAL },
    Size { name: "250 ms deadline", deadline: 0.25, ..USUAL },
    Size { name: "64 x 200 ms", workers: 64, service: 0.2, deadline: 10.0, stretch: 4.0 },
    Size { name: "the same, 1 s deadline", workers: 64, service: 0.2, ..USUAL },
];

/// What the calls need.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Backend {
    /// One resource.
    Single(Kind),
    /// Workers with a queue each, chosen at random.
    Sharded,
    /// Nothing that can run out.
    Wide,
}

const THRASHING: Backend = Backend::Single(Kind::Thrashing);
const BATCHING: Backend = Backend::Single(Kind::Batching);

/// What the requests are like.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Mix {
    Alike,
    /// 70% take a tenth of the usual time, 20% five times as long, and 10% are health checks.
    Costs,
    /// Critical requests are 30% of capacity.
    Priorities,
    /// Nine tenants send 5% of capacity each, and one sends the rest.
    Tenants,
    /// 10% are long polls, which cost nothing and are answered after five seconds.
    LongPolls,
    /// Half fail at once, at no cost.
    QuickErrors,
    /// The backend fails at once whatever would be its fifth job a worker.
    FailsWhenFull,
    /// Callers try twice more, at once, when refused or out of time.
    Retries,
}

/// What a shedder should achieve.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Target {
    /// At least this goodput, a p99 within five times the unloaded, and 99% of the favoured calls.
    Overload(f64),
    /// At least this goodput.
    Goodput(f64),
    /// No refusal at all.
    NoneRefused,
    /// Measured, with nothing promised.
    None,
}

/// One service, and one change in its load or its speed.
#[derive(Debug, Clone, Copy)]
pub struct Scenario {
    /// Its name in tables.
    pub name: &'static str,
    pub(super) backend: Backend,
    pub(super) mix: Mix,
    /// Arrivals over capacity: before the change, and from then on.
    pub(super) load: (f64, f64),
    /// When the load changes a second time, and to what.
    pub(super) then: Option<(f64, f64)>,
    /// Service times over the usual: before the change, and from then on.
    pub(super) slowness: (f64, f64),
    /// Whether this has 2,000 requests of 200 ms in flight, whatever the size.
    pub(super) is_vast: bool,
    /// The sigma of the log-normal service times.
    pub(super) sigma: f64,
    /// Until when half of the workers are away, from the change on.
    pub(super) halved_until: f64,
    pub(super) change: f64,
    pub(super) scored_from: f64,
    /// When the last call is sent.
    pub end: f64,
    /// What the shedder should achieve.
    pub target: Target,
}

impl Scenario {
    pub(super) fn load_at(&self, time: f64) -> f64 {
        match self.then {
            Some((from, load)) if time >= from => load,
            _ => self.before_or_after(time, self.load),
        }
    }

    pub(super) fn slowness_at(&self, time: f64) -> f64 {
        self.before_or_after(time, self.slowness)
    }

    /// The share of the workers that take jobs.
    pub(super) fn present_at(&self, time: f64) -> f64 {
        if (self.change..self.halved_until).contains(&time) { 0.5 } else { 1.0 }
    }

    fn before_or_after(&self, time: f64, (before, after): (f64, f64)) -> f64 {
        if time < self.change { before } else { after }
    }

    pub(super) fn fit(&self, size: Size) -> Size {
        if self.is_vast { Size { service: 0.2, deadline: size.deadline, ..USUAL } } else { size }
    }

    /// Other sizes have a lower target for goodput, and no other.
    pub fn target_at(&self, size: Size) -> Target {
        match self.target {
            Target::Overload(_) if size != USUAL => {
                Target::Goodput(if self.backend == THRASHING { 0.85 } else { 0.9 })
            }
            target => target,
        }
    }

    const fn aim(self, goodput: f64) -> Self {
        Self { target: Target::Overload(goodput), ..self }
    }

    /// The same on another backend.
    pub const fn on(self, backend: Backend) -> Self {
        Self { backend, ..self }
    }

    const fn with(self, mix: Mix) -> Self {
        Self { mix, ..self }
    }

    const fn cold(self) -> Self {
        Self { change: 0.0, scored_from: 0.0, ..self }
    }
}

/// Half load, and then `load`.
pub const fn step(name: &'static str, load: f64) -> Scenario {
    Scenario {
        name,
        backend: Backend::Single(Kind::Pool),
        mix: Mix::Alike,
        load: (0.5, load),
        then: None,
        slowness: (1.0, 1.0),
        is_vast: false,
        sigma: 0.5,
        halved_until: 0.0,
        change: CHANGE,
        scored_from: CHANGE,
        end: 20.0,
        target: Target::None,
    }
}

const fn healthy(name: &'static str, load: f64) -> Scenario {
    Scenario { target: Target::NoneRefused, ..step(name, load) }
}

/// Every scenario. The names of healthy ones begin with `ok`.
pub const SCENARIOS: &[Scenario] = &[
    step("fifo-2x", 2.0).aim(0.95),
    step("fifo-10x", 10.0).aim(0.95),
    step("cold-5x", 5.0).cold().aim(0.95),
    step("thrash-4x", 4.0).on(THRASHING).aim(0.88),
    step("cold-thrash", 4.0).on(THRASHING).cold().aim(0.88),
    Scenario { load: (0.8, 0.8), halved_until: 12.0, ..step("halving", 0.8) }.aim(0.95),
    step("mixed-3x", 3.0).with(Mix::Costs).aim(0.95),
    step("priority", 5.0).with(Mix::Priorities).aim(0.95),
    step("tenants", 5.45).with(Mix::Tenants).aim(0.95),
    step("retries", 2.0).with(Mix::Retries).aim(0.95),
    step("quick-errors", 3.0).with(Mix::QuickErrors).aim(0.95),
    step("fails-when-full", 3.0).with(Mix::FailsWhenFull).aim(0.95),
    Scenario { end: 604.0, ..step("ten-minutes", 2.0) }.aim(0.95),
    Scenario { target: Target::Goodput(0.9), ..step("batching-2x", 2.0) }.on(BATCHING),
    step("fifo-1.2x", 1.2),
    step("long-polls", 3.0).with(Mix::LongPolls),
    step("shards", 3.0).on(Backend::Sharded),
    step("mixed-thrash", 3.0).on(THRASHING).with(Mix::Costs),
    healthy("ok-busy", 0.9),
    Scenario { sigma: 1.5, ..healthy("ok-tail", 0.7) },
    Scenario { is_vast: true, ..healthy("ok-wide", 125.0) }.on(Backend::Wide).cold(),
    Scenario { slowness: (1.0, 3.0), ..healthy("ok-slower", 0.5) }.on(Backend::Wide),
    Scenario { slowness: (1.0, 2.0), ..healthy("ok-surge", 5.0) }.on(Backend::Wide),
    Scenario { then: Some((10.0, 0.7)), scored_from: 11.0, ..healthy("ok-after", 5.0) },
    Scenario { slowness: (1.0, 10.0), ..healthy("ok-slower-10x", 0.5) }.on(Backend::Wide),
    healthy("ok-batching", 0.85).on(BATCHING),
    healthy("ok-mixed", 0.8).with(Mix::Costs).cold(),
    healthy("ok-polls", 0.7).with(Mix::LongPolls),
    healthy("ok-errors", 0.7).with(Mix::QuickErrors),
];
