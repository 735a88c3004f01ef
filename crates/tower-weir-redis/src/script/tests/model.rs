//! Holds the Lua to the Rust: every decision must be that of a [`Meter`].

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tower_weir_core::nanos;
use tower_weir_rate::Meter;

use super::*;

/// What the script must do, in terms of a meter.
struct Model {
    meter: Meter,
    state: Vec<u64>,
    queue_end: Nanos,
    start: Nanos,
}

impl Model {
    fn wait_for(&self, now: Nanos, cost: u64) -> Option<Nanos> {
        Some(self.meter.ready_at(&self.state, now.max(self.queue_end), 0, cost)? - now)
    }

    fn charge(&mut self, time: Nanos, cost: u64) {
        self.queue_end = self.queue_end.max(time);
        self.meter.charge(&mut self.state, self.queue_end, cost);
    }

    fn take(&mut self, now: Nanos, cost: u64, count: u64, max_wait: Nanos) -> TakeResult {
        let mut result = TakeResult::default();
        for _ in 0..count {
            let wait = self.wait_for(now, cost).unwrap();
            match wait {
                0 => result.at_once += 1,
                _ if wait <= max_wait => result.delays.push(wait),
                _ => return TakeResult { retry_after: wait, ..result },
            }
            self.charge(now + wait, cost);
        }
        result
    }

    fn run(&mut self, now: Nanos, op: Op) -> Option<TakeResult> {
        match op {
            Op::Take { cost, count, max_wait } => {
                return Some(self.take(now, cost, count, max_wait));
            }
            Op::Charge { cost } => self.charge(now, cost),
            Op::Refund { cost, at } => {
                self.meter.refund(&mut self.state, now, at - self.start, cost);
            }
            Op::Reset => (self.state, self.queue_end) = (vec![0; self.state.len()], 0),
            _ => panic!("no move makes {op:?}"),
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
        (count, period, 0..5, 1..12_u64, 0..12_u64).prop_map(|(count, period, kind, a, b)| {
            let rate = Rate::new(count, Duration::from_nanos(period));
            // Doubles are exact in a bucket of up to six days.
            let burst = a.min(2 * count);
            match kind {
                0 => Limit::token_bucket(rate).burst(burst),
                1 => Limit::leaky_bucket(rate).burst(burst - 1).delay(b),
                2 => Limit::fixed_window(rate).utc_offset_minutes(b as i32 * 110 - 660),
                3 => Limit::calendar_month(count).utc_offset_minutes(b as i32 * 110 - 660),
                _ => Limit::sliding_window(rate).slices(a as u32),
            }
        });
    // A lone limit has a path of its own.
    prop_oneof![prop::collection::vec(limit.clone(), 1), prop::collection::vec(limit, 1..4)]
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
    let mut fixture = Fixture::new(server, into_day);
    let (layer, period) = (fixture.layer(limits.to_vec()), nanos(limits[0].rate().period()));
    let meter = Meter::new(limits.to_vec().into(), 0, fixture.start);
    let mut model =
        Model { state: vec![0; meter.words()], meter, queue_end: 0, start: fixture.start };
    let (mut permits, mut waiters) = (Vec::new(), Vec::new());
    let (request, ()) = http::Request::new(()).into_parts();
    let context = &mut std::task::Context::from_waker(std::task::Waker::noop());

    for next in moves {
        let mut asking = Vec::new();
        match *next {
            Move::Pass(thousandths) => {
                fixture.pass(period / 1_000_000 * thousandths / 1_000 * 1_000_000);
            }
            Move::PassToTurn(less) => {
                let wait = model.wait_for(fixture.now(), 1).unwrap();
                fixture.pass(wait.div_ceil(1_000).saturating_sub(less) * 1_000);
            }
            Move::Ask { cost, times, wait_thousandths } => {
                let longest = period / 1_000 * wait_thousandths;
                layer.set_wait(Duration::from_nanos(longest));
                for _ in 0..times {
                    match ask(&layer, cost) {
                        Admission::Wait(wait) => asking.push(wait),
                        Admission::Admit(_) | Admission::Pass => assert_eq!(cost, 0),
                        Admission::Refuse(denial) => {
                            let wait = model.wait_for(fixture.now(), cost);
                            assert_eq!(denial.refusal.retry_after().map(nanos), wait);
                            let longest = model.meter.max_wait(Some(longest), cost);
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

        let (now, mut heard) = (fixture.now(), false);
        fixture.run(|ops, takes| {
            let expected: Vec<_> = ops.iter().filter_map(|&op| model.run(now, op)).collect();
            assert_eq!(takes, expected, "{ops:?}");
            heard = true;
        });
        if heard && model.queue_end <= now {
            assert_eq!(layer.peek(&()), model.meter.standing(&model.state, now, 0));
        }
        if let Some(expires) = fixture.expires {
            assert!(model.meter.is_idle(&model.state, expires) && model.queue_end <= expires);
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
    let config = Config {
        cases: 600,
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..Config::default()
    };
    let cases = (limits(), 0..86_400_000_000_u64, moves());
    let result = TestRunner::new(config).run(&cases, |(limits, micros, moves)| {
        play(&mut server.lock(), &limits, micros * 1_000, &moves);
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
}
