//! A scenario's calls: open-loop Poisson arrivals with log-normal service times.

use super::scenario::{Backend, Mix, Scenario, Size};
use crate::distribution::{log_normal, next_gap};
use crate::resource::{Kind, Resource};
use crate::workload::{Call, Claim, Workload};

impl Scenario {
    /// The scenario at one size, on one seed.
    pub fn workload(&self, size: Size, seed: u64) -> Workload {
        let size = self.fit(size);
        Workload { resources: self.resources(size), instances: 1, calls: self.calls(size, seed) }
    }

    pub(super) fn resources(&self, size: Size) -> Vec<Resource> {
        let mut resource = match self.backend {
            Backend::Wide => return Vec::new(),
            Backend::Sharded => return vec![Resource::new(Kind::Pool, 1); size.workers],
            Backend::Single(kind) => Resource::new(kind, size.workers),
        };
        if self.halved_until > self.change {
            resource.reduce(self.change * size.stretch, self.halved_until * size.stretch, 0.5);
        }
        if self.mix == Mix::FailsWhenFull {
            resource = resource.rejecting_beyond(4 * size.workers);
        }
        vec![resource]
    }

    /// The seconds of work that the backend can do in a second.
    pub(super) fn capacity(&self, size: Size) -> f64 {
        match self.backend {
            Backend::Wide => size.workers as f64,
            _ => self.resources(size).iter().map(Resource::capacity).sum(),
        }
    }

    fn calls(&self, size: Size, seed: u64) -> Vec<Call> {
        let mut random = fastrand::Rng::with_seed(seed);
        let work_per_call = match self.mix {
            Mix::Costs => 0.7 * 0.1 + 0.2 * 5.0,
            Mix::LongPolls => 0.9,
            Mix::QuickErrors => 0.5,
            _ => 1.0,
        };
        let calls_per_second = self.capacity(size) / size.service / work_per_call;
        let mut at = 0.0;
        let next = || {
            let load = self.load_at(at / size.stretch);
            at += next_gap(&mut random, load * calls_per_second);
            let mean = size.service * self.slowness_at(at / size.stretch);
            let work = mean * log_normal(&mut random, self.sigma);
            let draw = random.f64();
            let resource = match self.backend {
                Backend::Wide => None,
                Backend::Sharded => Some(random.usize(..size.workers)),
                Backend::Single(_) => Some(0),
            };
            let usual = Call { resource, ..Call::new(at, "/", work, size.deadline) };
            let free = Call { resource: None, work: 0.0, ..usual };
            let favoured = Call { claim: Claim::Favoured, ..usual };
            match self.mix {
                Mix::Costs if draw < 0.7 => Call { work: 0.1 * work, ..usual },
                Mix::Costs if draw < 0.9 => Call { work: 5.0 * work, ..usual },
                Mix::Costs => Call { route: "/health", claim: Claim::Favoured, ..free },
                Mix::LongPolls if draw < 0.1 => {
                    Call { work: 5.0 * size.stretch, patience: 3600.0, ..free }
                }
                Mix::QuickErrors if draw < 0.5 => Call { fails: true, ..free },
                Mix::Priorities if draw * load < 0.3 => {
                    Call { route: "/pay", is_critical: true, ..favoured }
                }
                Mix::Tenants if draw * load < 0.45 => {
                    Call { tenant: random.u16(1..=9), ..favoured }
                }
                Mix::Retries => Call { attempts: 3, ..usual },
                _ => usual,
            }
        };
        std::iter::repeat_with(next).take_while(|call| call.at < self.end * size.stretch).collect()
    }
}
