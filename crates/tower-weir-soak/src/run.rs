//! A soak from start to finish.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::BoxError;
use axum::http::Method;
use fastrand::Rng;
use tokio::time::sleep;
use tower_weir_testkit::process::descriptors;
use tower_weir_testkit::redis_server::RedisServer;

use crate::bounds::{Fullest, fullest_span, most_at_once, most_in_shared_slots};
use crate::calls::Clients;
use crate::drills::{self, Fleet, StandingBlock};
use crate::faults::{Harm, Timetable, edit_policy, harm_redis, harm_upstreams};
use crate::gateway::Gateway;
use crate::limits::{LIMITS, Pool, STREAMS};
use crate::patience::eventually;
use crate::policy::Policy;
use crate::report::Report;
use crate::retries::check_journal;
use crate::traffic::{Traffic, unserved};
use crate::upstream::Upstream;
use crate::usage::Usage;

/// A gateway, and what the soak has seen of it.
struct Subject {
    gateway: Gateway,
    usage: RefCell<Usage>,
    idle_descriptors: u64,
}

pub(crate) async fn soak(
    weir: &Path,
    folder: &Path,
    duration: Duration,
    seed: u64,
) -> Result<Report, BoxError> {
    let mut redis = RedisServer::start("");
    let journal = folder.join("journal");
    let mut upstreams = [Upstream::start(&journal)?, Upstream::start(&journal)?];
    let mut policy = Policy::write(folder, &redis.url(), &upstreams)?;
    let (mut subjects, mut clients) = (Vec::new(), Vec::new());
    for name in ["first", "second"] {
        let gateway = Gateway::start(name, weir, &policy.path).await?;
        clients.push(Arc::new(Clients::new(gateway.address)?));
        let idle_descriptors = descriptors(gateway.id())?;
        subjects.push(Subject { gateway, usage: RefCell::default(), idle_descriptors });
    }

    let redis_kills = Cell::new(0);
    let fleet = Fleet::new([0, 1].map(|n| &subjects[n].gateway), &redis.url(), &redis_kills)?;
    let standing_block = StandingBlock::make(&subjects[0].gateway).await?;

    let (traffic, mut random) = (Traffic::new(), Rng::with_seed(seed));
    let [a, b, c] = [(); 3].map(|()| Timetable::new(duration, &mut random));
    let faults = async {
        tokio::try_join!(
            harm_redis(&mut redis, &redis_kills, a),
            harm_upstreams(&mut upstreams, b),
            edit_policy(&mut policy, c),
        )
    };
    let faults_are_over = Cell::new(false);
    let faults_under_load = async {
        let harm = tokio::select! {
            harm = faults => harm,
            never = traffic.send(&clients) => match never {},
            never = observe(&subjects, &traffic) => match never {},
        };
        faults_are_over.set(true);
        harm
    };
    let (harm, drills) = tokio::join!(faults_under_load, drills::repeat(&fleet, &faults_are_over));
    let (to_redis, to_upstreams, edits) = harm?;
    traffic.finish().await;
    for (name, Harm { deaths, freezes }) in [("Redis", &to_redis), ("Upstreams", &to_upstreams)] {
        println!("{name}: {} kills, {freezes} freezes", deaths.len());
    }
    println!("Policy: {edits} edits");

    let mut report = Report::default();
    traffic.check(&mut report);
    check_rates(&clients, &to_redis, &mut report);
    check_shared_slots(&clients, &to_redis, &mut report);
    drills.iter().for_each(|tally| tally.check(&mut report));
    for (subject, clients) in subjects.iter().zip(clients) {
        subject.check_recovery(&clients, policy.version, &mut report).await;
    }
    check_journal(&journal, &mut report)?;
    let newcomer = Gateway::start("newcomer", weir, &policy.path).await?;
    let is_blocked = standing_block.reaches(&newcomer).await;
    report.check(is_blocked, "a block from before the faults reaches a new gateway");

    drop((newcomer, standing_block, fleet, upstreams, redis));
    for subject in &mut subjects {
        subject.check_end(&mut report).await;
    }
    Ok(report)
}

async fn observe(subjects: &[Subject], traffic: &Traffic) -> Infallible {
    let start = Instant::now();
    loop {
        for _ in 0..60 {
            sleep(Duration::from_secs(1)).await;
            subjects.iter().for_each(|it| it.usage.borrow_mut().sample(it.gateway.id()));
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

fn check_shared_slots(clients: &[Arc<Clients>], to_redis: &Harm, report: &mut Report) {
    let streams: Vec<_> = clients.iter().flat_map(|it| it.streams(Pool::Shared)).collect();
    let most = most_in_shared_slots(&streams, &to_redis.deaths);
    report.check(most <= STREAMS, format_args!("{most} of {STREAMS} shared slots at once"));
}

impl Subject {
    /// With the faults over and the load gone.
    async fn check_recovery(&self, clients: &Clients, version: u8, report: &mut Report) {
        let (gateway, name) = (&self.gateway, self.gateway.name);
        let most = most_at_once(clients.streams(Pool::Local).into_iter().map(|it| it.lines));
        report.check(most <= STREAMS, format_args!("{name}: {most} of {STREAMS} streams at once"));
        clients.retrying.check_budget(name, report);

        let version = version.to_string();
        let is_current = eventually(async || clients.version().await.is_ok_and(|it| it == version));
        report.check(is_current.await, format_args!("{name}: serves the last policy"));
        let unserved = unserved(clients).await;
        report
            .check(unserved.is_empty(), format_args!("{name}: calls left unserved: {unserved:?}"));
        let retrying = &clients.retrying;
        let rescues = eventually(async || {
            _ = retrying.call(Method::PUT).await;
            retrying.rescues() > 0
        })
        .await;
        report.check(rescues, format_args!("{name}: retries saved {} calls", retrying.rescues()));
        for (metric, value) in
            [("weir_store_up", 1.0), ("weir_in_flight", 0.0), ("weir_queued", 0.0)]
        {
            let holds = eventually(async || gateway.reports(metric, value).await).await;
            report.check(holds, format_args!("{name}: every {metric} is {value}"));
        }
        for (pool, slot) in [(Pool::Local, "slot"), (Pool::Shared, "shared slot")] {
            let fills = eventually(async || clients.fills_every_slot(pool).await).await;
            report.check(fills, format_args!("{name}: every {slot} can be taken"));
        }
    }

    /// With the clients, the upstreams and Redis gone.
    async fn check_end(&mut self, report: &mut Report) {
        let (id, name, idle) = (self.gateway.id(), self.gateway.name, self.idle_descriptors);
        self.usage.borrow().check(name, report);
        let lets_go = eventually(async || descriptors(id).is_ok_and(|open| open <= idle)).await;
        let open = descriptors(id).unwrap_or(0);
        report.check(lets_go, format_args!("{name}: {open} descriptors left, {idle} at the start"));
        report
            .check(self.gateway.stops_cleanly().await, format_args!("{name}: exits 0 on SIGTERM"));
        let panics = self.gateway.log_from(0).matches("panicked").count();
        report.check(panics == 0, format_args!("{name}: {panics} panics"));
    }
}
