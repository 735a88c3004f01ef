//! A soak from start to finish.

use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::BoxError;
use fastrand::Rng;
use tokio::time::sleep;
use tower_weir_testkit::process::descriptors;
use tower_weir_testkit::redis_server::RedisServer;

use crate::bounds::{Fullest, fullest_span, most_at_once};
use crate::calls::Clients;
use crate::faults::{Harm, Timetable, edit_policy, harm_redis, harm_upstreams};
use crate::gateway::Gateway;
use crate::limits::{LIMITS, STREAMS};
use crate::patience::eventually;
use crate::policy::Policy;
use crate::report::Report;
use crate::traffic::{Traffic, unserved};
use crate::upstream::Upstream;
use crate::usage::Usage;

/// A gateway, and what the soak has seen of it.
struct Subject {
    gateway: Gateway,
    usage: Usage,
    idle_descriptors: u64,
}

pub(crate) async fn soak(
    weir: &Path,
    folder: &Path,
    duration: Duration,
    seed: u64,
) -> Result<Report, BoxError> {
    let mut redis = RedisServer::start("");
    let mut upstreams = [Upstream::start()?, Upstream::start()?];
    let mut policy = Policy::write(folder, &redis.url(), &upstreams)?;
    let (mut subjects, mut clients) = (Vec::new(), Vec::new());
    for name in ["first", "second"] {
        let gateway = Gateway::start(name, weir, &policy.path).await?;
        clients.push(Arc::new(Clients::new(gateway.address)?));
        let idle_descriptors = descriptors(gateway.id())?;
        subjects.push(Subject { gateway, usage: Usage::default(), idle_descriptors });
    }

    let (traffic, mut random) = (Traffic::new(), Rng::with_seed(seed));
    let [a, b, c] = [(); 3].map(|()| Timetable::new(duration, &mut random));
    let faults = async {
        let (redis, upstreams) = (harm_redis(&mut redis, a), harm_upstreams(&mut upstreams, b));
        tokio::try_join!(redis, upstreams, edit_policy(&mut policy, c))
    };
    let (to_redis, to_upstreams, edits) = tokio::select! {
        done = faults => done?,
        never = traffic.send(&clients) => match never {},
        never = observe(&mut subjects, &traffic) => match never {},
    };
    traffic.finish().await;
    for (name, Harm { deaths, freezes }) in [("Redis", &to_redis), ("Upstreams", &to_upstreams)] {
        println!("{name}: {} kills, {freezes} freezes", deaths.len());
    }
    println!("Policy: {edits} edits");

    let mut report = Report::default();
    traffic.check(&mut report);
    check_rates(&clients, &to_redis, &mut report);
    for (subject, clients) in subjects.iter().zip(clients) {
        subject.check_recovery(&clients, policy.version, &mut report).await;
    }
    drop((upstreams, redis));
    for subject in &mut subjects {
        subject.check_end(&mut report).await;
    }
    Ok(report)
}

async fn observe(subjects: &mut [Subject], traffic: &Traffic) -> Infallible {
    let start = Instant::now();
    loop {
        for _ in 0..60 {
            sleep(Duration::from_secs(1)).await;
            subjects.iter_mut().for_each(|it| it.usage.sample(it.gateway.id()));
        }
        println!("{:5} s: {} calls", start.elapsed().as_secs(), traffic.answered());
    }
}

fn check_rates(clients: &[Arc<Clients>], to_redis: &Harm, report: &mut Report) {
    for (index, limit) in LIMITS.iter().enumerate() {
        let mut calls: Vec<_> =
            clients.iter().flat_map(|it| it.admissions[index].lock().clone()).collect();
        let losses = if limit.settings.contains("shared") { &to_redis.deaths[..] } else { &[] };
        let Fullest { admitted, allowed, seconds } = fullest_span(limit, &mut calls, losses);
        let fullest = format!("at its fullest {admitted} of {allowed:.1} in {seconds:.1} s");
        report.check(admitted as f64 <= allowed, format_args!("{}: {fullest}", limit.name));
    }
}

impl Subject {
    /// With the faults over and the load gone.
    async fn check_recovery(&self, clients: &Clients, version: u8, report: &mut Report) {
        let (gateway, name) = (&self.gateway, self.gateway.name);
        let most = most_at_once(&clients.streams.lock());
        report.check(most <= STREAMS, format_args!("{name}: {most} of {STREAMS} streams at once"));

        let version = version.to_string();
        let is_current = eventually(async || clients.version().await.is_ok_and(|it| it == version));
        report.check(is_current.await, format_args!("{name}: serves the last policy"));
        let unserved = unserved(clients).await;
        report
            .check(unserved.is_empty(), format_args!("{name}: calls left unserved: {unserved:?}"));
        for (metric, value) in
            [("weir_store_up", 1.0), ("weir_in_flight", 0.0), ("weir_queued", 0.0)]
        {
            let holds = eventually(async || gateway.reports(metric, value).await).await;
            report.check(holds, format_args!("{name}: every {metric} is {value}"));
        }
        let fills = eventually(async || clients.fills_every_slot().await).await;
        report.check(fills, format_args!("{name}: every slot can be taken"));
    }

    /// With the clients, the upstreams and Redis gone.
    async fn check_end(&mut self, report: &mut Report) {
        let (id, name, idle) = (self.gateway.id(), self.gateway.name, self.idle_descriptors);
        self.usage.check(name, report);
        let lets_go = eventually(async || descriptors(id).is_ok_and(|open| open <= idle)).await;
        let open = descriptors(id).unwrap_or(0);
        report.check(lets_go, format_args!("{name}: {open} descriptors left, {idle} at the start"));
        report
            .check(self.gateway.stops_cleanly().await, format_args!("{name}: exits 0 on SIGTERM"));
        let panics = self.gateway.log_lines_with("panicked");
        report.check(panics == 0, format_args!("{name}: {panics} panics"));
    }
}
