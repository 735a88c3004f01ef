//! What goes wrong, and when. Redis, the upstreams and the policy each have their own timetable.

use std::cell::Cell;
use std::ops::Range;
use std::time::{Duration, Instant};

use axum::BoxError;
use fastrand::Rng;
use tokio::time::sleep;
use tower_weir_testkit::process::signal;
use tower_weir_testkit::redis_server::RedisServer;

use crate::policy::Policy;
use crate::upstream::Upstream;

/// Pauses of random lengths that add up to the run's.
pub(crate) struct Timetable {
    left: Duration,
    random: Rng,
}

impl Timetable {
    pub(crate) fn new(duration: Duration, random: &mut Rng) -> Self {
        Self { left: duration, random: random.fork() }
    }

    /// Whether any of the run is left afterwards.
    async fn pause(&mut self, millis: Range<u64>) -> bool {
        let pause = Duration::from_millis(self.random.u64(millis)).min(self.left);
        self.left -= pause;
        sleep(pause).await;
        !self.left.is_zero()
    }
}

/// How often a server was frozen, and when it was dead.
#[derive(Default)]
pub(crate) struct Harm {
    pub(crate) freezes: usize,
    pub(crate) deaths: Vec<Range<Instant>>,
}

impl Harm {
    fn is_freezing_next(&self) -> bool {
        self.freezes < self.deaths.len()
    }

    async fn freeze(&mut self, ids: &[u32], time: &mut Timetable) -> Result<(), BoxError> {
        self.freezes += 1;
        ids.iter().try_for_each(|&id| signal(id, "STOP"))?;
        time.pause(300..6_000).await;
        Ok(ids.iter().try_for_each(|&id| signal(id, "CONT"))?)
    }
}

/// Counts each kill in `kills` as it happens.
pub(crate) async fn harm_redis(
    redis: &mut RedisServer,
    kills: &Cell<u64>,
    mut time: Timetable,
) -> Result<Harm, BoxError> {
    let mut harm = Harm::default();
    while time.pause(2_000..10_000).await {
        if harm.is_freezing_next() {
            harm.freeze(&[redis.id()], &mut time).await?;
            continue;
        }
        let killed = Instant::now();
        kills.set(kills.get() + 1);
        redis.kill();
        time.pause(0..6_000).await;
        redis.restart();
        harm.deaths.push(killed..Instant::now());
    }
    Ok(harm)
}

pub(crate) async fn harm_upstreams(
    upstreams: &mut [Upstream; 2],
    mut time: Timetable,
) -> Result<Harm, BoxError> {
    let mut harm = Harm::default();
    while time.pause(1_000..6_000).await {
        let victims = &mut upstreams[[0..1, 1..2, 0..2][time.random.usize(..3)].clone()];
        if harm.is_freezing_next() {
            let ids: Vec<_> = victims.iter().map(|victim| victim.process.id()).collect();
            harm.freeze(&ids, &mut time).await?;
            continue;
        }
        let killed = Instant::now();
        victims.iter_mut().for_each(|victim| victim.process.end());
        time.pause(0..4_000).await;
        victims.iter_mut().try_for_each(Upstream::restart)?;
        harm.deaths.push(killed..Instant::now());
    }
    Ok(harm)
}

/// Every fifth file has a mistake, but not the last. Returns how many were written.
pub(crate) async fn edit_policy(policy: &mut Policy, mut time: Timetable) -> Result<u32, BoxError> {
    let mut edits = 1;
    while time.pause(1_000..4_000).await {
        if edits % 5 == 0 {
            policy.spoil()?;
        } else {
            policy.change()?;
        }
        edits += 1;
    }
    policy.change()?;
    Ok(edits)
}
