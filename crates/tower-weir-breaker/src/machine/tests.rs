use std::time::Duration;

use BreakerState::{Closed, HalfOpen, Open};

use super::*;

const SECOND: Nanos = 1_000_000_000;

struct Rig {
    machine: Machine,
    rules: BreakerRules,
    now: Nanos,
}

fn rig(rules: BreakerRules) -> Rig {
    rules.check().unwrap();
    Rig { machine: Machine::default(), rules, now: 0 }
}

fn rules() -> BreakerRules {
    BreakerRules::default()
}

impl Rig {
    fn admit(&mut self) -> Result<Pass, Nanos> {
        self.machine.admit(&self.rules, self.now)
    }

    fn settle(&mut self, pass: Pass, outcome: Outcome) -> BreakerState {
        self.machine.settle(&self.rules, self.now, pass, outcome, false);
        self.machine.state()
    }

    /// Plays calls: `.` succeeds, `x` fails and `s` is slow.
    fn play(&mut self, calls: &str) -> BreakerState {
        for call in calls.chars() {
            let pass = self.admit().unwrap();
            let outcome = if call == 'x' { Outcome::Failure } else { Outcome::Success };
            self.machine.settle(&self.rules, self.now, pass, outcome, call == 's');
        }
        self.machine.state()
    }

    fn after(&mut self, seconds: u64) -> &mut Self {
        self.now += seconds * SECOND;
        self
    }
}

#[test]
fn a_ratio_waits_for_its_minimum_and_a_success_can_complete_it() {
    let mut rig = rig(rules().min_calls(20));
    assert_eq!(rig.play(&"x".repeat(19)), Closed);
    assert!(!rig.machine.is_calm(&rig.rules));
    assert_eq!(rig.play("."), Open);
}

#[test]
fn a_run_of_failures_in_busy_traffic_does_not_open_it() {
    assert_eq!(rig(rules()).play(&(".".repeat(50) + &"x".repeat(49))), Closed);
    assert_eq!(rig(rules()).play(&(".".repeat(50) + &"x".repeat(50))), Open);
}

#[test]
fn quick_failures_are_weighed_against_the_calls_still_under_way() {
    for (failing_in_ten, expected) in [(1, Closed), (6, Open)] {
        let mut rig = rig(rules());
        for call in 0..2_000 {
            match rig.admit() {
                Ok(pass) if call % 10 < failing_in_ten => _ = rig.settle(pass, Outcome::Failure),
                _ => rig.now += SECOND / 1_000,
            }
        }
        assert_eq!(rig.machine.state(), expected);
    }
}

#[test]
fn open_streams_do_not_hide_calls_that_hang() {
    let mut rig = rig(rules());
    for _ in 0..50 {
        let stream = rig.admit().unwrap();
        rig.machine.note(stream, &Timing { started: 0, upload: None }, true);
    }
    (0..5).for_each(|_| _ = rig.admit().unwrap());
    assert!(rig.after(61).admit().is_err());
}

#[test]
fn consecutive_failures_alone_ignore_the_ratio() {
    let mut rig = rig(rules().consecutive_failures(3));
    assert_eq!(rig.play(&"xx.".repeat(30)), Closed);
    assert_eq!(rig.play("xxx"), Open);
}

#[test]
fn a_time_window_forgets() {
    let mut rig = rig(rules().min_calls(4));
    rig.play("xxx");
    assert_eq!(rig.after(10).play("x..."), Closed);
    assert_eq!(rig.after(9).play("xx"), Open);
}

#[test]
fn a_count_window_holds_the_latest_calls_however_old() {
    let mut rig = rig(rules().window_calls(4).failure_ratio(0.75));
    assert_eq!(rig.play("......xx..x.x"), Closed);
    assert_eq!(rig.after(3_600).play("x"), Open);
}

#[test]
fn slow_calls_are_failures_unless_they_have_their_own_ratio() {
    assert_eq!(rig(rules().min_calls(4)).play("s.s."), Open);
    let mut rig = rig(rules().min_calls(4).slow_call_ratio(0.75));
    assert_eq!(rig.play("s.s.sss"), Closed);
    assert_eq!(rig.play("s"), Open);
}

#[test]
fn the_open_time_doubles_to_its_bound_and_starts_over_on_closing() {
    let mut rig = rig(rules().consecutive_failures(1).max_open_for(Duration::from_secs(30)));
    for seconds in [10, 20, 30, 30] {
        assert_eq!(rig.play("x"), Open);
        assert_eq!(rig.admit().unwrap_err(), seconds * SECOND);
        rig.after(seconds);
    }
    assert_eq!(rig.play("..."), Closed);
    rig.play("x");
    assert_eq!(rig.admit().unwrap_err(), 10 * SECOND);
}

#[test]
fn a_share_of_the_probes_decides() {
    let mut rig = rig(rules().consecutive_failures(1).probes(10).probe_success_ratio(0.7));
    rig.play("x");
    assert_eq!(rig.after(10).play("xxx......"), HalfOpen);
    assert_eq!(rig.play("x"), Open);
    assert_eq!(rig.after(10).play("xxx......."), Closed);
}

#[test]
fn a_probe_that_says_nothing_gives_its_seat_back() {
    let mut rig = rig(rules().consecutive_failures(1).probes(2));
    rig.play("x");
    let probes = [rig.after(10).admit().unwrap(), rig.admit().unwrap()];
    assert!(rig.admit().is_err());
    rig.settle(probes[0], Outcome::Success);
    assert!(rig.admit().is_err());
    assert_eq!(rig.settle(probes[1], Outcome::Neither), HalfOpen);
    assert_eq!(rig.play("."), Closed);
}

#[test]
fn a_probe_that_hangs_gives_way_and_at_last_fails() {
    let mut rig = rig(rules().consecutive_failures(1).probes(1));
    rig.play("x");
    rig.after(10).admit().unwrap();
    assert!(rig.after(9).admit().is_err());
    assert!(rig.after(1).admit().is_ok());
    assert!(rig.after(51).admit().is_err());
    assert_eq!(rig.machine.state(), Open);
}

#[test]
fn a_probe_that_streams_on_succeeds() {
    let mut rig = rig(rules().consecutive_failures(1).probes(1));
    rig.play("x");
    let probe = rig.after(10).admit().unwrap();
    rig.machine.note(probe, &Timing { started: rig.now, upload: None }, true);
    assert!(rig.after(10).admit().is_ok());
    assert_eq!(rig.machine.state(), Closed);
}

#[test]
fn a_call_from_before_it_opened_decides_nothing() {
    for outcome in [Outcome::Success, Outcome::Failure] {
        let mut rig = rig(rules().consecutive_failures(1).probes(1));
        let old = rig.admit().unwrap();
        rig.play("x");
        rig.after(10).admit().unwrap();
        assert_eq!(rig.settle(old, outcome), HalfOpen);
    }
}

#[test]
fn calls_that_never_end_are_counted_once() {
    let mut rig = rig(rules().consecutive_failures(3));
    let hung = [rig.admit().unwrap(), rig.admit().unwrap()];
    rig.after(61).admit().unwrap();
    assert_eq!(hung.map(|pass| rig.settle(pass, Outcome::Failure)), [Closed; 2]);
    assert!(rig.after(61).admit().is_err());
}
