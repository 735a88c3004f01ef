//! A scenario's requests: open-loop Poisson arrivals with log-normal service times.

use http::Request;
use tower_weir_bench::random::{log_normal, next_gap};

use super::scenario::{Mix, Scenario, Size};

/// What a request asks of the backend.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Task {
    /// This many seconds of one worker.
    Work(f64),
    HealthCheck,
    LongPoll,
    Fail,
}

/// One caller's request. It travels as the request's body.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Job {
    pub(crate) at: f64,
    pub(crate) task: Task,
    pub(crate) shard: usize,
    is_critical: bool,
    /// 0 is the heavy tenant.
    tenant: u16,
}

impl Job {
    /// Whether the request should be served however heavy the load.
    pub(crate) fn is_favoured(&self) -> bool {
        self.is_critical || self.tenant > 0 || self.task == Task::HealthCheck
    }

    pub(crate) fn into_request(self) -> Request<Self> {
        let mut request = Request::new(self);
        if self.task == Task::HealthCheck {
            *request.uri_mut() = http::Uri::from_static("/health");
        } else if self.is_critical {
            *request.uri_mut() = http::Uri::from_static("/pay");
        } else if self.tenant > 0 {
            request.headers_mut().insert("x-tenant", self.tenant.into());
        }
        request
    }
}

pub(crate) fn jobs(scenario: &Scenario, size: Size, seed: u64) -> Vec<Job> {
    let mut random = fastrand::Rng::with_seed(seed);
    let service = size.service;
    let work_per_request = match scenario.mix {
        Mix::Costs => 0.7 * 0.1 + 0.2 * 5.0,
        Mix::LongPolls => 0.9,
        Mix::QuickErrors => 0.5,
        _ => 1.0,
    };
    let capacity = size.workers as f64 / service / work_per_request;
    let mut at = 0.0;
    let next = || {
        let load = scenario.load_at(at / size.stretch);
        at += next_gap(&mut random, load * capacity);
        let mean = service * scenario.slowness_at(at / size.stretch);
        let work = mean * log_normal(&mut random, scenario.sigma);
        let draw = random.f64();
        let task = match (scenario.mix, draw) {
            (Mix::Costs, ..0.7) => Task::Work(0.1 * work),
            (Mix::Costs, ..0.9) => Task::Work(5.0 * work),
            (Mix::Costs, _) => Task::HealthCheck,
            (Mix::LongPolls, ..0.1) => Task::LongPoll,
            (Mix::QuickErrors, ..0.5) => Task::Fail,
            _ => Task::Work(work),
        };
        let is_critical = scenario.mix == Mix::Priorities && draw * load < 0.3;
        let is_light = scenario.mix == Mix::Tenants && draw * load < 0.45;
        let tenant = if is_light { random.u16(1..=9) } else { 0 };
        Job { at, task, shard: random.usize(..size.workers), is_critical, tenant }
    };
    std::iter::repeat_with(next).take_while(|job| job.at < scenario.end * size.stretch).collect()
}
