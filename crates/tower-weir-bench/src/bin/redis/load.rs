//! Keeping requests in flight, and counting the answers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use tower_weir_testkit::process::cpu_time;
use tower_weir_testkit::redis_server::RedisServer;

const WARM_UP: Duration = Duration::from_millis(400);
const RUN: Duration = Duration::from_millis(300);
/// By then new instances have settled into their steady heartbeat.
const SETTLING: Duration = Duration::from_secs(2);
/// One interval between an idle instance's heartbeats.
const IDLE_RUN: Duration = Duration::from_secs(11);

/// One instance of a limiter. Each request in flight has a clone.
pub(crate) trait Limiter: Clone + Send + 'static {
    fn admits(&mut self, key: u64) -> impl Future<Output = bool> + Send;
}

#[derive(Clone, Copy)]
pub(crate) struct Load {
    pub(crate) in_flight: usize,
    keys: u64,
}

pub(crate) struct Measured {
    pub(crate) per_second: f64,
    pub(crate) per_call: f64,
    /// By the servers.
    pub(crate) cores_used: f64,
}

impl Load {
    pub(crate) const fn new(in_flight: usize, keys: u64) -> Self {
        Self { in_flight, keys }
    }

    pub(crate) async fn run(self, instances: &[impl Limiter], servers: &[RedisServer]) -> Measured {
        let is_idle = self.in_flight == 0;
        servers.iter().for_each(|server| server.query("FLUSHALL"));
        self.decisions(instances, if is_idle { SETTLING } else { WARM_UP }).await;

        let usage = || {
            let calls: u64 = servers.iter().map(RedisServer::script_calls).sum();
            let times = servers.iter().map(|server| cpu_time(server.id()).expect("it runs"));
            (calls as f64, times.sum::<Duration>().as_secs_f64())
        };
        let (before, start) = (usage(), Instant::now());
        let decisions = self.decisions(instances, if is_idle { IDLE_RUN } else { RUN }).await;
        let (seconds, after) = (start.elapsed().as_secs_f64(), usage());
        Measured {
            per_second: decisions / seconds,
            per_call: decisions / (after.0 - before.0),
            cores_used: (after.1 - before.1) / seconds,
        }
    }

    async fn decisions(self, instances: &[impl Limiter], time: Duration) -> f64 {
        let (stop, total) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicU64::new(0)));
        let mut callers = JoinSet::new();
        for mut instance in instances.iter().cycle().take(self.in_flight).cloned() {
            let (stop, total) = (stop.clone(), total.clone());
            callers.spawn(async move {
                let (mut random, mut count) = (fastrand::Rng::new(), 0);
                while !stop.load(Relaxed) {
                    assert!(instance.admits(random.u64(..self.keys)).await, "all are admitted");
                    count += 1;
                    // A server's tasks give way now and then, as these must when nothing waits.
                    tokio::task::coop::consume_budget().await;
                }
                total.fetch_add(count, Relaxed);
            });
        }
        let timer = tokio::task::spawn_blocking(move || {
            std::thread::sleep(time);
            stop.store(true, Relaxed);
        });
        timer.await.expect("the timer does not panic");
        callers.join_all().await;
        total.load(Relaxed) as f64
    }
}
