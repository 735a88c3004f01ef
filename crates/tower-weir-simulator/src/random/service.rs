//! Drawing a service, its callers and what happens to them.

use std::ops::Range;

use fastrand::Rng;

use crate::distribution::log_uniform;
use crate::resource::{Kind, Resource};

const PATHS: [&str; 6] = ["/items", "/search", "/orders", "/users", "/reports", "/images"];

/// Something that the service can run out of, perhaps split into equal shards.
#[derive(Clone, Copy, Debug)]
pub(super) struct Bottleneck {
    pub(super) kind: Kind,
    pub(super) width: usize,
    pub(super) shards: usize,
}

impl Bottleneck {
    pub(super) fn shard(&self) -> Resource {
        Resource::new(self.kind, self.width / self.shards)
    }

    pub(super) fn capacity(&self) -> f64 {
        self.shard().capacity() * self.shards as f64
    }
}

#[derive(Clone, Debug)]
pub(super) struct Route {
    pub(super) path: &'static str,
    pub(super) bottleneck: Option<usize>,
    /// The mean service time.
    pub(super) mean: f64,
    /// The share of calls that a cache answers.
    pub(super) hits: f64,
    /// Calls a second when the load is 1.
    pub(super) rate: f64,
}

/// What happens from the onset on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Story {
    Steady,
    /// The first route's calls come in clumps of this many.
    Bursts(usize),
    /// The first route is called in every other stretch of this length.
    OnOff(f64),
    /// Routes that have no bottleneck take this many times longer.
    Slower(f64),
    /// The bottlenecks stop for this long, again and again.
    Stalls(f64),
    /// The bottlenecks are asked for this many times their capacity, for a while.
    Overload(f64, Cause),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Cause {
    MoreCalls,
    CostlierCalls,
    CacheMisses,
    LostWorkers,
}

/// Who should be served however heavy the load. They ask for a fifth of the usual work.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Favoured {
    Nobody,
    /// Critical calls, on a route of their own.
    Checkout,
    /// Five quiet tenants, on every route.
    QuietTenants,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Ids {
    None,
    Numbers,
    Slugs,
}

/// How the callers behave.
#[derive(Clone, Debug)]
pub(super) struct Callers {
    /// Each waits for between this long and `patience_spread` times as long.
    pub(super) patience: f64,
    pub(super) patience_spread: f64,
    pub(super) send_timeout: bool,
    pub(super) attempts: u8,
    /// The share who leave early, at a random moment.
    pub(super) fickle: f64,
    /// The share of calls that come from one tenant who always leaves after this long.
    pub(super) saboteur: Option<(f64, f64)>,
    pub(super) favoured: Favoured,
    pub(super) ids: Ids,
    /// Among how many tenants the other calls are spread, as they are over client addresses.
    pub(super) crowd: u16,
}

/// A service and its traffic. Times are seconds.
#[derive(Clone, Debug)]
pub struct Service {
    /// The seed that it was drawn from.
    pub seed: u64,
    /// Whether response heads come at once, with the work done during the bodies.
    pub(super) streams: bool,
    pub(super) story: Story,
    pub(super) bottlenecks: Vec<Bottleneck>,
    pub(super) routes: Vec<Route>,
    pub(super) instances: usize,
    /// The sigma of the log-normal service times.
    pub(super) sigma: f64,
    /// The share of answers that are errors. Half of those come at once.
    pub(super) errors: f64,
    pub(super) callers: Callers,
    /// The usual load, as a share of capacity.
    pub(super) load: f64,
    /// When the story begins. At 0, the shedder has never seen the service at rest.
    pub(super) onset: f64,
    /// When the last call is sent.
    pub end: f64,
}

impl Service {
    /// The first service from this seed that takes at most about `max_calls` calls.
    pub fn draw(seed: u64, max_calls: usize) -> Self {
        let mut random = Rng::with_seed(Rng::with_seed(seed).u64(..));
        loop {
            let service = Self::draw_any(seed, &mut random);
            let rate: f64 = service.routes.iter().map(|route| service.peak_rate(route)).sum();
            if rate * service.end < max_calls as f64 {
                return service;
            }
        }
    }

    /// When the overload lasts, if there is one.
    pub fn overload(&self) -> Option<Range<f64>> {
        let until = self.end - 4.0 * self.callers.patience;
        matches!(self.story, Story::Overload(..)).then_some(self.onset..until)
    }

    fn draw_any(seed: u64, random: &mut Rng) -> Self {
        let is_healthy = seed.is_multiple_of(2);
        let count = pick(random, if is_healthy { &[0, 1, 1, 2] } else { &[1, 1, 1, 2] });
        let bottlenecks: Vec<_> = (0..count).map(|_| draw_bottleneck(random)).collect();
        let routes = draw_routes(random, &bottlenecks);
        let sigma = pick(random, &[0.0, 0.3, 0.5, 0.7, 1.0]);
        let load = 0.25 + 0.6 * random.f64();
        let is_batching = bottlenecks.iter().any(|bottleneck| bottleneck.kind == Kind::Batching);
        let slowest = routes.iter().map(|route| route.mean).fold(0.0, f64::max);
        let slowest = slowest * (1.0 + sigma) * if is_batching { 3.0 } else { 1.0 };
        let patience = slowest * log_uniform(random, 8.0, 80.0);
        let story = if is_healthy {
            draw_healthy_story(random, &routes, slowest, patience)
        } else {
            draw_overload(random, &bottlenecks, &routes, load)
        };
        // Callers must be able to wait for calls that have become slower.
        let patience = match story {
            Story::Slower(factor) => patience * factor,
            Story::Overload(overload, Cause::CostlierCalls) => patience * overload,
            _ => patience,
        };
        let narrowest = bottlenecks.iter().map(|bottleneck| bottleneck.width).min().unwrap_or(64);
        let onset = pick(random, &[0.0, 2.0, 3.0, 4.0]) * patience;
        Self {
            seed,
            streams: random.u8(..8) == 0,
            story,
            instances: pick(random, &[1, 1, 1, 2, 4, 8]).min(narrowest / 2),
            bottlenecks,
            routes,
            sigma,
            errors: pick(random, &[0.0, 0.0, 0.02, 0.3]),
            callers: draw_callers(random, slowest, patience),
            load,
            onset,
            end: onset + 20.0 * patience,
        }
    }
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn draw_bottleneck(random: &mut Rng) -> Bottleneck {
    let kind = pick(random, &[Kind::Pool, Kind::Pool, Kind::Pool, Kind::Thrashing, Kind::Batching]);
    let width = log_uniform(random, 4.0, 2_000.0) as usize;
    let is_sharded = kind == Kind::Pool && random.u8(..5) == 0;
    let shards = if is_sharded { (width / 4).clamp(1, 16) } else { 1 };
    Bottleneck { kind, width, shards }
}

/// Each bottleneck gets at least one route, and its routes fill it exactly when the load is 1.
fn draw_routes(random: &mut Rng, bottlenecks: &[Bottleneck]) -> Vec<Route> {
    let usual = log_uniform(random, 0.005, 5.0);
    let concurrency = match bottlenecks.first() {
        Some(bottleneck) => bottleneck.capacity(),
        None => log_uniform(random, 1.0, 500.0),
    };
    let count = random.usize(bottlenecks.len().max(1)..=PATHS.len());
    let mut draw_route = |index: usize| {
        let choice = if index < bottlenecks.len() { index } else { random.usize(..4) };
        let mean = usual * if index == 0 { 1.0 } else { log_uniform(random, 0.1, 4.0) };
        let hits = pick(random, &[0.0, 0.0, 0.1, 0.5, 0.8, 0.95]);
        let rate = concurrency / usual * log_uniform(random, 0.05, 2.0);
        let bottleneck = (choice < bottlenecks.len()).then_some(choice);
        Route { path: PATHS[index], bottleneck, mean: mean.max(0.002), hits, rate }
    };
    let mut routes: Vec<_> = (0..count).map(&mut draw_route).collect();
    for (index, bottleneck) in bottlenecks.iter().enumerate() {
        let mut users: Vec<_> =
            routes.iter_mut().filter(|route| route.bottleneck == Some(index)).collect();
        let demand: f64 = users.iter().map(|it| it.rate * it.mean * (1.0 - it.hits)).sum();
        for route in &mut users {
            route.rate *= bottleneck.capacity() / demand;
        }
    }
    routes
}

fn draw_healthy_story(random: &mut Rng, routes: &[Route], slowest: f64, patience: f64) -> Story {
    let concurrency = routes[0].rate * routes[0].mean;
    match random.u8(..6) {
        0 => Story::Bursts((concurrency * log_uniform(random, 0.5, 6.0)) as usize + 2),
        1 => Story::OnOff(slowest * log_uniform(random, 5.0, 60.0)),
        2 | 3 => Story::Slower(log_uniform(random, 1.5, 30.0)),
        4 => Story::Stalls(patience * log_uniform(random, 0.05, 0.4)),
        _ => Story::Steady,
    }
}

fn draw_overload(
    random: &mut Rng,
    bottlenecks: &[Bottleneck],
    routes: &[Route],
    load: f64,
) -> Story {
    let limited = routes.iter().filter(|route| route.bottleneck.is_some());
    let load_with_no_hits = load / (1.0 - limited.map(|route| route.hits).fold(1.0, f64::min));
    let can_lose_workers =
        bottlenecks.iter().all(|it| it.kind == Kind::Pool && it.width >= 16 * it.shards);
    let (max, cause) = match random.u8(..6) {
        0..3 if load_with_no_hits > 1.3 => (load_with_no_hits.min(10.0), Cause::CacheMisses),
        3 if load > 0.5 => (2.0, Cause::CostlierCalls),
        4 if can_lose_workers => (3.0, Cause::LostWorkers),
        _ => (10.0, Cause::MoreCalls),
    };
    Story::Overload(log_uniform(random, 1.3, max), cause)
}

fn draw_callers(random: &mut Rng, slowest: f64, patience: f64) -> Callers {
    let saboteur = (log_uniform(random, 0.05, 0.4), slowest * log_uniform(random, 0.5, 3.0));
    let favoured = [Favoured::Nobody, Favoured::Nobody, Favoured::Checkout, Favoured::QuietTenants];
    Callers {
        patience,
        patience_spread: pick(random, &[1.0, 1.0, 1.5, 3.0]),
        send_timeout: random.u8(..5) == 0,
        attempts: pick(random, &[1, 1, 1, 3]),
        fickle: pick(random, &[0.0, 0.0, 0.0, 0.03, 0.1, 0.25]),
        saboteur: (random.u8(..8) == 0).then_some(saboteur),
        favoured: pick(random, &favoured),
        ids: pick(random, &[Ids::None, Ids::None, Ids::Numbers, Ids::Slugs]),
        crowd: pick(random, &[1, 8, 60, 20_000]),
    }
}
