//! A real server runs the script, on a clock of the test's.

mod cases;
mod model;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tower_weir_core::{Admission, Clock, Guard, Nanos, Priority};
use tower_weir_rate::shared::{
    BatchReply, Batcher, Maintenance, Op, Registration, Sharing, SlotGrant, SlotReport, Store,
    StoreRequest, SubmitError, TakeResult,
};
use tower_weir_rate::{Limit, Limits, Rate, RateLimitHandle, RateLimitLayer, RateLimitPermit};
use tower_weir_testkit::redis_server::RedisServer;

use super::encode::write;
use super::*;

const SECOND: Nanos = 1_000_000_000;
const DAY: Nanos = 86_400 * SECOND;
/// The 31st of January 2030.
const START: Nanos = 21_945 * DAY;

struct Server {
    connection: redis::Connection,
    _process: RedisServer,
}

impl Server {
    fn start() -> Self {
        let process = RedisServer::start("");
        let connection = redis::Client::open(process.url()).unwrap().get_connection().unwrap();
        Self { connection, _process: process }
    }
}

/// Keeps requests until the test runs them.
#[derive(Debug)]
struct ManualStore {
    batcher: Mutex<Batcher>,
    clock: Clock,
}

impl Store for ManualStore {
    fn submit(&self, request: StoreRequest<'_>) -> Result<(), SubmitError> {
        self.batcher.lock().push(request);
        Ok(())
    }

    fn report_slots(&self, _: SlotReport<'_>) -> SlotGrant {
        unreachable!("these tests have no concurrency limit")
    }

    fn is_reachable(&self, _: u64) -> bool {
        true
    }

    fn clock(&self) -> Clock {
        self.clock.clone()
    }

    fn register(&self, _: Weak<Registration>) {}

    fn maintain(&self, _: Maintenance) {}

    fn sync_blocks(&self) {}
}

/// Layers on one key of a server whose clock the test sets.
struct Fixture<'a> {
    server: &'a mut Server,
    store: Arc<ManualStore>,
    elapsed: Arc<AtomicU64>,
    /// The Unix time at which `elapsed` was zero.
    start: Nanos,
    /// When the key would expire, if it exists. The server's own clock must not expire it.
    expires: Option<Nanos>,
}

impl<'a> Fixture<'a> {
    fn new(server: &'a mut Server, into_day: Nanos) -> Self {
        Self::starting_at(server, START + into_day)
    }

    fn starting_at(server: &'a mut Server, start: Nanos) -> Self {
        redis::cmd("FLUSHALL").exec(&mut server.connection).unwrap();
        let clock = Clock::from_fn(move || Duration::from_nanos(start));
        let store = Arc::new(ManualStore { batcher: Mutex::default(), clock });
        Self { server, store, elapsed: Arc::default(), start, expires: None }
    }

    fn layer(&self, limits: impl Into<Limits>) -> RateLimitHandle {
        let elapsed = self.elapsed.clone();
        let builder = RateLimitLayer::builder(limits)
            .clock(Clock::from_fn(move || Duration::from_nanos(elapsed.load(Relaxed))))
            .cost(|request| *request.extensions.get().unwrap())
            .shared(Sharing::exact(self.store.clone(), 1), "rule");
        builder.build().unwrap().handle()
    }

    fn now(&self) -> Nanos {
        self.elapsed.load(Relaxed)
    }

    fn pass(&self, time: Nanos) {
        self.elapsed.fetch_add(time, Relaxed);
    }

    /// Runs what has been asked, and shows each batch's operations and their results.
    fn run(&mut self, mut check: impl FnMut(&[Op], &[TakeResult])) {
        let script = LIMITS.source.replace("call('TIME')", "call('LRANGE', 'clock', 0, 1)");
        let (layout, unix) = (Layout::new("").unwrap(), self.start + self.now());
        let batches = self.store.batcher.lock().take();
        let Some(first) = batches.first() else { return };
        let mut key = Vec::new();
        layout.write_count_key(&mut key, first.rule(), first.key());

        let mut call = redis::cmd("EVAL");
        encode::keys_and_args(call.arg(script), &layout, &batches);
        let mut calls = redis::pipe();
        calls.atomic().lpush("clock", &[unix % SECOND / 1_000, unix / SECOND]).ignore();
        calls.add_command(call).ttl(&key).persist(&key).ignore();
        let (reply, expiry): (redis::Value, i64) =
            calls.query(&mut self.server.connection).unwrap();
        self.expires = match expiry {
            -2 => None,
            -1 => Some(self.expires.expect("a new key has an expiry")),
            seconds => Some(self.now() + seconds as u64 * SECOND),
        };
        let each = |batch: Batch, answer: &BatchReply| {
            check(batch.ops(), &answer.takes);
            batch.complete(answer);
        };
        decode(batches, &reply, each).unwrap();
    }

    /// How many of `count` requests at once the layer admits.
    fn admits(&mut self, layer: &RateLimitHandle, count: usize) -> u64 {
        let asking: Vec<_> = (0..count).map(|_| ask(layer, 1)).collect();
        let mut admitted = 0;
        self.run(|_, takes| admitted += takes.iter().map(|it| it.at_once).sum::<u64>());
        asking.into_iter().for_each(std::mem::forget);
        admitted
    }
}

fn ask(layer: &RateLimitHandle, cost: u64) -> Admission<RateLimitPermit> {
    let (mut request, ()) = http::Request::new(()).into_parts();
    request.extensions.insert(cost);
    layer.admit(&(&request).into(), Priority::Normal)
}
