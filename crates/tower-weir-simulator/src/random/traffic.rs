//! A random service's resources and calls.

use fastrand::Rng;

use super::service::{Cause, Favoured, Ids, Route, Service, Story};
use crate::distribution::{log_normal, log_uniform, next_gap};
use crate::resource::Resource;
use crate::workload::{Call, Claim, Id, Workload};

/// How long a cache hit or an early error takes.
const QUICK: f64 = 0.001;
/// The share of the usual calls that are favoured, where any are.
const FAVOURED: f64 = 0.2;
const SABOTEUR: u16 = 100;
const FIRST_OF_CROWD: u16 = 1_000;

impl Service {
    /// The same resources and calls each time.
    pub fn workload(&self) -> Workload {
        let mut random = Rng::with_seed(self.seed);
        let mut calls = Vec::new();
        for (index, route) in self.routes.iter().enumerate() {
            let clump = match self.story {
                Story::Bursts(clump) if index == 0 => clump,
                _ => 1,
            };
            // Arrivals at the peak rate are thinned to the rate of the moment.
            let peak = self.peak_rate(route);
            let mut at = next_gap(&mut random, peak / clump as f64);
            while at < self.end {
                if random.f64() * peak < self.rate_at(index, at) {
                    calls.extend((0..clump).map(|_| self.call(route, at, &mut random)));
                }
                at += next_gap(&mut random, peak / clump as f64);
            }
        }
        calls.sort_by(|a, b| a.at.total_cmp(&b.at));
        // Tenants are quiet only beside one that is not.
        if self.callers.favoured != Favoured::QuietTenants {
            for call in calls.iter_mut().filter(|call| call.tenant != SABOTEUR) {
                call.tenant = FIRST_OF_CROWD + random.u16(..self.callers.crowd);
            }
        }
        Workload { resources: self.resources(), instances: self.instances, calls }
    }

    /// The seconds of work a second that the bottlenecks can do during the overload.
    pub(super) fn capacity(&self) -> f64 {
        let full: f64 = self.bottlenecks.iter().map(|bottleneck| bottleneck.capacity()).sum();
        full / self.factor(Cause::LostWorkers, self.onset)
    }

    pub(super) fn peak_rate(&self, route: &Route) -> f64 {
        let surge = route.bottleneck.map_or(1.0, |_| self.factor(Cause::MoreCalls, self.onset));
        route.rate * self.load * surge
    }

    fn rate_at(&self, index: usize, at: f64) -> f64 {
        let route = &self.routes[index];
        match self.story {
            Story::OnOff(span) if index == 0 && ((at / span) as u64).is_multiple_of(2) => 0.0,
            _ if route.bottleneck.is_none() => route.rate * self.load,
            _ => route.rate * self.load * self.factor(Cause::MoreCalls, at),
        }
    }

    /// By how much this cause multiplies the load at a time.
    fn factor(&self, cause: Cause, at: f64) -> f64 {
        match (self.story, self.overload()) {
            (Story::Overload(overload, ours), Some(span))
                if ours == cause && span.contains(&at) =>
            {
                overload / self.load
            }
            _ => 1.0,
        }
    }

    fn resources(&self) -> Vec<Resource> {
        let mut resources = Vec::new();
        for bottleneck in &self.bottlenecks {
            let mut shard = bottleneck.shard();
            match (self.story, self.overload()) {
                (Story::Stalls(stall), _) => {
                    let starts = (1..).map(|count| self.onset + f64::from(count) * 12.0 * stall);
                    for start in starts.take_while(|&start| start < self.end) {
                        shard.reduce(start, start + stall, 0.0);
                    }
                }
                (Story::Overload(overload, Cause::LostWorkers), Some(span)) => {
                    shard.reduce(span.start, span.end, self.load / overload);
                }
                _ => {}
            }
            resources.extend(std::iter::repeat_n(shard, bottleneck.shards));
        }
        resources
    }

    fn call(&self, route: &Route, at: f64, random: &mut Rng) -> Call {
        let callers = &self.callers;
        let patience = callers.patience * log_uniform(random, 1.0, callers.patience_spread);
        let mut call = Call {
            id: match callers.ids {
                Ids::None => None,
                Ids::Numbers => Some(Id::Number(random.u32(..1_000_000))),
                Ids::Slugs => Some(Id::Slug(log_uniform(random, 10.0, 1e6) as u32)),
            },
            instance: random.usize(..self.instances),
            resource: None,
            fails: random.f64() < self.errors,
            streams: self.streams,
            sends_timeout: callers.send_timeout,
            attempts: callers.attempts,
            ..Call::new(at, route.path, QUICK, patience)
        };
        self.give_work(&mut call, route, random);
        self.give_caller(&mut call, route, random);
        call
    }

    fn give_work(&self, call: &mut Call, route: &Route, random: &mut Rng) {
        let work = route.mean * log_normal(random, self.sigma).min(10.0);
        let misses = 1.0 - route.hits;
        // Errors that come at once stand in for cache hits, so that they take no load away.
        call.fails &= random.bool() || route.hits > 0.0;
        match route.bottleneck {
            None if random.f64() < misses => {
                call.work = match self.story {
                    Story::Slower(factor) if call.at > self.onset => work * factor,
                    _ => work,
                };
            }
            Some(index) if random.f64() < misses * self.factor(Cause::CacheMisses, call.at) => {
                let first: usize = self.bottlenecks[..index].iter().map(|it| it.shards).sum();
                call.resource = Some(first + random.usize(..self.bottlenecks[index].shards));
                call.work = work * self.factor(Cause::CostlierCalls, call.at);
            }
            _ => {}
        }
    }

    fn give_caller(&self, call: &mut Call, route: &Route, random: &mut Rng) {
        let callers = &self.callers;
        let causes =
            [Cause::MoreCalls, Cause::CostlierCalls, Cause::CacheMisses, Cause::LostWorkers];
        let excess: f64 = causes.iter().map(|&cause| self.factor(cause, call.at)).product();
        let is_favoured = route.bottleneck.is_some() && random.f64() < FAVOURED / excess;
        let leaving = Call { claim: Claim::None, attempts: 1, ..*call };
        let favoured = Call { claim: Claim::Favoured, ..*call };
        *call = match (callers.favoured, callers.saboteur) {
            (Favoured::Checkout, _) if is_favoured && route.bottleneck == Some(0) => {
                Call { route: "/checkout", is_critical: true, ..favoured }
            }
            (Favoured::QuietTenants, _) if is_favoured => {
                Call { tenant: random.u16(1..=5), ..favoured }
            }
            (_, Some((share, patience))) if random.f64() < share => {
                Call { tenant: SABOTEUR, patience, ..leaving }
            }
            _ if random.f64() < callers.fickle => {
                Call { patience: 3.0 * route.mean * random.f64(), sends_timeout: false, ..leaving }
            }
            _ => *call,
        };
    }
}
