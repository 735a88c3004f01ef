//! A real server runs the script, on a clock of the test's.

mod cases;
mod model;

use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tower_weir_core::{Admission, Clock, Guard, Nanos, Priority};
use tower_weir_rate::shared::{Answer, Batch, Member, Question, Sharing, Store, Unasked, Verdict};
use tower_weir_rate::{Limit, Limits, Rate, RateLimitHandle, RateLimitLayer, RateLimitPermit};

use super::*;

const SECOND: Nanos = 1_000_000_000;

struct Server {
    process: Child,
    connection: redis::Connection,
    _folder: tempfile::TempDir,
}

impl Server {
    fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("socket");
        let spawn = |program| {
            let mut command = Command::new(program);
            command.args(["--port", "0", "--save", "", "--unixsocket"]).arg(&socket);
            command.stdout(Stdio::null()).spawn().ok()
        };
        let process = ["redis-server", "valkey-server"].into_iter().find_map(spawn);
        let process =
            process.expect("no redis-server or valkey-server: `scripts/test` installs one");
        let client = redis::Client::open(format!("unix://{}", socket.display())).unwrap();
        let connection = (0..3_000).find_map(|_| {
            std::thread::sleep(Duration::from_millis(10));
            client.get_connection().ok()
        });
        Self { process, connection: connection.unwrap(), _folder: folder }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}

/// Keeps questions until the test runs them.
#[derive(Debug, Default)]
struct Held(Mutex<Batch>);

impl Store for Held {
    fn ask(&self, question: Question<'_>) -> Result<(), Unasked> {
        self.0.lock().push(question);
        Ok(())
    }

    fn reaches(&self, _: u64) -> bool {
        true
    }

    fn enrol(&self, _: Weak<Member>) {}
}

/// Layers on one key of a server whose clock the test sets.
struct Rig<'a> {
    server: &'a mut Server,
    held: Arc<Held>,
    elapsed: Arc<AtomicU64>,
    /// The Unix time at which `elapsed` was zero.
    start: Nanos,
    /// When the key would expire, if it exists. The server's own clock must not expire it.
    expires: Option<Nanos>,
}

impl<'a> Rig<'a> {
    fn new(server: &'a mut Server, into_day: Nanos) -> Self {
        redis::cmd("FLUSHALL").exec(&mut server.connection).unwrap();
        let today = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() / 86_400 * 86_400;
        let (held, elapsed) = Default::default();
        Self { server, held, elapsed, start: today * SECOND + into_day, expires: None }
    }

    fn layer(&self, limits: impl Into<Limits>) -> RateLimitHandle {
        let elapsed = self.elapsed.clone();
        let builder = RateLimitLayer::builder(limits)
            .clock(Clock::from_fn(move || Duration::from_nanos(elapsed.load(Relaxed))))
            .cost(|request| *request.extensions.get().unwrap())
            .shared(Sharing::exact(self.held.clone(), 1), "rule");
        builder.build().unwrap().handle()
    }

    fn now(&self) -> Nanos {
        self.elapsed.load(Relaxed)
    }

    fn pass(&self, time: Nanos) {
        self.elapsed.fetch_add(time, Relaxed);
    }

    /// Runs what has been asked, and shows each errand's steps and verdicts.
    fn run(&mut self, mut check: impl FnMut(&[Step], &[Verdict])) {
        let script = LIMITS.replace("call('TIME')", "call('LRANGE', 'clock', 0, 1)");
        let (layout, unix) = (Layout::new("").unwrap(), self.start + self.now());
        let errands = self.held.0.lock().take();
        let Some(first) = errands.first() else { return };
        let mut key = Vec::new();
        layout.write_count_key(&mut key, first.rule(), first.key());

        let mut calls = redis::pipe();
        calls.atomic().lpush("clock", &[unix % SECOND / 1_000, unix / SECOND]).ignore();
        calls
            .add_command(call("EVAL", &script, &layout, &errands))
            .ttl(&key)
            .persist(&key)
            .ignore();
        let (reply, expiry): (Vec<u8>, i64) = calls.query(&mut self.server.connection).unwrap();
        self.expires = match expiry {
            -2 => None,
            -1 => Some(self.expires.expect("a new key has an expiry")),
            seconds => Some(self.now() + seconds as u64 * SECOND),
        };
        let each = |errand: Errand, answer: &Answer| {
            check(errand.steps(), &answer.verdicts);
            errand.complete(answer);
        };
        reply::read(errands, &reply, each).unwrap();
    }

    /// How many of `count` requests at once the layer admits.
    fn admits(&mut self, layer: &RateLimitHandle, count: usize) -> u64 {
        let asking: Vec<_> = (0..count).map(|_| ask(layer, 1)).collect();
        let mut admitted = 0;
        self.run(|_, verdicts| admitted += verdicts.iter().map(|it| it.at_once).sum::<u64>());
        asking.into_iter().for_each(std::mem::forget);
        admitted
    }
}

fn ask(layer: &RateLimitHandle, cost: u64) -> Admission<RateLimitPermit> {
    let (mut request, ()) = http::Request::new(()).into_parts();
    request.extensions.insert(cost);
    layer.admit(&(&request).into(), Priority::Normal)
}
