//! Holds the Lua to the Rust: a real server runs the script on a clock of the test's, and every
//! decision must be that of a [`Meter`].

use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tower_weir_core::{Admission, Clock, Guard, Nanos, Priority, nanos};
use tower_weir_rate::shared::{Answer, Batch, Member, Question, Sharing, Store, Unasked, Verdict};
use tower_weir_rate::{
    Limit, Limits, Meter, Rate, RateLimitHandle, RateLimitLayer, RateLimitPermit,
};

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
struct Bench<'a> {
    server: &'a mut Server,
    held: Arc<Held>,
    elapsed: Arc<AtomicU64>,
    /// The Unix time at which `elapsed` was zero.
    start: Nanos,
    /// The seconds that the key was last given to live.
    expiry: i64,
}

impl<'a> Bench<'a> {
    fn new(server: &'a mut Server, into_day: Nanos) -> Self {
        redis::cmd("FLUSHALL").exec(&mut server.connection).unwrap();
        let today = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() / 86_400 * 86_400;
        let (held, elapsed) = Default::default();
        Self { server, held, elapsed, start: today * SECOND + into_day, expiry: -1 }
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
        let script = LIMITS.replace("redis.call('TIME')", "redis.call('LRANGE', 'clock', 0, 1)");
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
        self.expiry = expiry;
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
    layer.admit(&request, Priority::Normal)
}

/// What the script must do, in terms of a meter.
struct Model {
    meter: Meter,
    state: Vec<u64>,
    line_ends: Nanos,
    start: Nanos,
}

impl Model {
    fn wait_for(&self, now: Nanos, cost: u64) -> Option<Nanos> {
        Some(self.meter.turn(&self.state, now.max(self.line_ends), 0, cost)? - now)
    }

    fn charge(&mut self, time: Nanos, cost: u64) {
        self.line_ends = self.line_ends.max(time);
        self.meter.charge(&mut self.state, self.line_ends, cost);
    }

    fn take(&mut self, now: Nanos, cost: u64, count: u64, longest_wait: Nanos) -> Verdict {
        let mut verdict = Verdict::default();
        for _ in 0..count {
            let wait = self.wait_for(now, cost).unwrap();
            match wait {
                0 => verdict.at_once += 1,
                _ if wait <= longest_wait => verdict.delayed.push(wait),
                _ => return Verdict { refused_for: wait, ..verdict },
            }
            self.charge(now + wait, cost);
        }
        verdict
    }

    fn run(&mut self, now: Nanos, step: Step) -> Option<Verdict> {
        match step {
            Step::Take { cost, count, longest_wait } => {
                return Some(self.take(now, cost, count, longest_wait));
            }
            Step::Charge { cost } => self.charge(now, cost),
            Step::Refund { cost, at } => self.meter.refund(&mut self.state, at - self.start, cost),
            Step::Reset => (self.state, self.line_ends) = (vec![0; self.state.len()], 0),
            _ => panic!("no move makes {step:?}"),
        }
        None
    }
}

#[derive(Clone, Debug)]
enum Move {
    /// Some thousandths of the first limit's period.
    Pass(u64),
    /// Until a single unit may go, less so many microseconds.
    PassToTurn(u64),
    Ask {
        cost: u64,
        times: usize,
        wait_thousandths: u64,
    },
    Charge(u64),
    Revoke(usize),
    Reset,
}

fn limits() -> impl Strategy<Value = Vec<Limit>> {
    let period =
        prop_oneof![Just(SECOND), Just(SECOND / 3), Just(86_400 * SECOND), 1_000_000..60 * SECOND];
    let count = prop_oneof![4 => 1..12_u64, 1 => Just(1_500), 1 => Just(5_000)];
    let limit =
        (count, period, 0..4, 1..12_u64, 0..12_u64).prop_map(|(count, period, kind, a, b)| {
            let rate = Rate::new(count, Duration::from_nanos(period));
            // Doubles are exact in a bucket of up to six days.
            let burst = a.min(2 * count);
            match kind {
                0 => Limit::token_bucket(rate).burst(burst),
                1 => Limit::leaky_bucket(rate).burst(burst - 1).delay(b),
                2 => Limit::fixed_window(rate).utc_offset_minutes(b as i32 * 110 - 660),
                _ => Limit::sliding_window(rate).slices(a as u32),
            }
        });
    prop::collection::vec(limit, 1..4)
}

fn moves() -> impl Strategy<Value = Vec<Move>> {
    let ask = (
        prop_oneof![3 => Just(1), 1 => 0..8_u64, 1 => 0..2_000_u64],
        1..8_usize,
        prop_oneof![Just(0), 0..900_u64],
    );
    let one = prop_oneof![
        6 => prop_oneof![0..200_u64, 0..1_500_u64].prop_map(Move::Pass),
        3 => (0..2_u64).prop_map(Move::PassToTurn),
        12 => ask.prop_map(|(cost, times, wait_thousandths)| Move::Ask { cost, times, wait_thousandths }),
        1 => (1..3_u64).prop_map(Move::Charge),
        4 => (0..5_usize).prop_map(Move::Revoke),
        1 => Just(Move::Reset),
    ];
    prop::collection::vec(one, 1..40)
}

fn play(server: &mut Server, limits: &[Limit], into_day: Nanos, moves: &[Move]) {
    let mut bench = Bench::new(server, into_day);
    let (layer, period) = (bench.layer(limits.to_vec()), nanos(limits[0].rate().period()));
    let meter = Meter::new(limits.to_vec().into(), 0, bench.start);
    let mut model =
        Model { state: vec![0; meter.words()], meter, line_ends: 0, start: bench.start };
    let (mut permits, mut waiters) = (Vec::new(), Vec::new());
    let (request, ()) = http::Request::new(()).into_parts();
    let context = &mut std::task::Context::from_waker(std::task::Waker::noop());

    for next in moves {
        let mut asking = Vec::new();
        match *next {
            Move::Pass(thousandths) => {
                bench.pass(period / 1_000_000 * thousandths / 1_000 * 1_000_000)
            }
            Move::PassToTurn(less) => {
                let wait = model.wait_for(bench.now(), 1).unwrap();
                bench.pass(wait.div_ceil(1_000).saturating_sub(less) * 1_000);
            }
            Move::Ask { cost, times, wait_thousandths } => {
                let longest = period / 1_000 * wait_thousandths;
                layer.set_wait(Duration::from_nanos(longest));
                for _ in 0..times {
                    match ask(&layer, cost) {
                        Admission::Wait(wait) => asking.push(wait),
                        Admission::Admit(_) => assert_eq!(cost, 0),
                        Admission::Refuse(denial) => {
                            let wait = model.wait_for(bench.now(), cost);
                            assert_eq!(denial.refusal.retry_after().map(nanos), wait);
                            let longest = model.meter.longest_wait(Some(longest), cost);
                            assert!(wait.is_none_or(|wait| wait > longest));
                        }
                    }
                }
            }
            Move::Charge(cost) => layer.charge(&(), cost),
            Move::Revoke(back) if back < permits.len() => {
                layer.revoke(permits.remove(permits.len() - 1 - back));
            }
            Move::Revoke(_) => {}
            Move::Reset => layer.reset(&()),
        }

        let (now, mut heard) = (bench.now(), false);
        bench.run(|steps, verdicts| {
            let expected: Vec<_> = steps.iter().filter_map(|&step| model.run(now, step)).collect();
            assert_eq!(verdicts, expected, "{steps:?}");
            heard = true;
        });
        if heard && model.line_ends <= now {
            assert_eq!(layer.peek(&()), model.meter.standing(&model.state, now, 0));
        }
        if heard && bench.expiry > 0 {
            let expires = now + bench.expiry as u64 * SECOND;
            assert!(model.meter.is_idle(&model.state, expires) && model.line_ends < expires);
        }
        for mut wait in asking {
            match wait.as_mut().poll_wait(context, &request) {
                std::task::Poll::Ready(answer) => permits.extend(answer.ok()),
                std::task::Poll::Pending => waiters.push(wait),
            }
        }
    }
}

#[test]
fn the_script_decides_as_the_meter_does() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let (_timers, server) = (runtime.enter(), Mutex::new(Server::start()));
    let config =
        Config { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() };
    let cases = (limits(), 0..86_400_000_000_u64, moves());
    let result = TestRunner::new(config).run(&cases, |(limits, micros, moves)| {
        play(&mut server.lock(), &limits, micros * 1_000, &moves);
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
}

const ALGORITHMS: [fn(Rate) -> Limit; 3] =
    [Limit::token_bucket, Limit::fixed_window, Limit::sliding_window];

#[test]
fn a_step_back_of_the_servers_clock_gives_nothing_and_locks_no_one_out() {
    let mut server = Server::start();
    for algorithm in ALGORITHMS {
        let mut bench = Bench::new(&mut server, 7_200 * SECOND);
        let limit = algorithm(Rate::per_second(10));
        assert_eq!(bench.admits(&bench.layer(limit), 20), 10);
        bench.start -= 3_600 * SECOND;
        assert_eq!(bench.admits(&bench.layer(limit), 20), 0);
        bench.pass(SECOND);
        assert_eq!(bench.admits(&bench.layer(limit), 20), 10);
    }
}

#[test]
fn instances_with_different_limits_keep_one_count() {
    let mut server = Server::start();
    for (old, new) in ALGORITHMS.into_iter().flat_map(|old| ALGORITHMS.map(|new| (old, new))) {
        for higher in [Rate::per_day(20), Rate::new(20, Duration::from_secs(90_000))] {
            let mut bench = Bench::new(&mut server, 0);
            let (old, new) = (old(Rate::per_day(10)), new(higher));
            let turns = [(old, 4), (new, 3), (old, 9), (new, 99), (old, 9), (new, 9)];
            let admitted = turns.map(|(limit, count)| bench.admits(&bench.layer(limit), count));
            assert_eq!(admitted, [4, 3, 3, 10, 0, 0], "{old:?} and {new:?}");
        }
    }
}

#[test]
fn a_lower_rate_leaves_a_key_with_nothing_but_not_in_debt() {
    let mut server = Server::start();
    let mut bench = Bench::new(&mut server, 0);
    assert_eq!(bench.admits(&bench.layer(Rate::per_hour(1_000)), 1_000), 1_000);
    let lower = bench.layer(Rate::per_hour(10));
    assert_eq!(bench.admits(&lower, 5), 0);
    bench.pass(360 * SECOND);
    assert_eq!(bench.admits(&lower, 5), 1);
}

#[test]
fn the_stored_format_is_the_documented_one() {
    let mut server = Server::start();
    let mut bench = Bench::new(&mut server, 0);
    let layer = bench.layer(ALGORITHMS.map(|algorithm| algorithm(Rate::per_second(10))));
    assert_eq!(bench.admits(&layer, 3), 3);

    let mut expected = [(bench.start / 1_000) as f64, 0.0].map(f64::to_le_bytes).concat();
    expected.push(3);
    write(&mut expected, 1, &[1e9, 16e8, 16e9, 16e9, 3e8, 48e8]);
    write(&mut expected, 2, &[1e9, 10.0, 0.0, 0.0, 1e9, 1e9, 3.0]);
    write(&mut expected, 3, &[1e9, 10.0, 83_333_334.0, 10.0, 1e9, 83_333_334.0, 1.0, 0.0, 3.0]);
    let connection = &mut bench.server.connection;
    let keys: Vec<String> = redis::cmd("KEYS").arg("v1:*").query(connection).unwrap();
    assert_eq!(keys, ["v1:{90}:rule:906f27d188bc146c"]);
    assert_eq!(redis::cmd("GET").arg(&keys[0]).query(connection), Ok(expected));
}
