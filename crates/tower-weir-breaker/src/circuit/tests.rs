use std::time::Duration;

use BreakerState::{Closed, HalfOpen, Open};

use super::*;

const MILLISECOND: Nanos = 1_000_000;
const SECOND: Nanos = 1_000 * MILLISECOND;

/// A circuit on a virtual clock.
struct Rig {
    circuit: Circuit,
    rules: BreakerRules,
    now: Nanos,
    caller: KeyId,
}

/// An admitted call, and when it started.
type Call = (AdmittedCall, Nanos);

fn rig(rules: BreakerRules) -> Rig {
    rules.check().unwrap();
    Rig { circuit: Circuit::default(), rules, now: 0, caller: KeyId::EVERYONE }
}

fn rules() -> BreakerRules {
    BreakerRules::default()
}

impl Rig {
    fn state(&self) -> BreakerState {
        self.circuit.state(&self.rules)
    }

    /// Makes the next calls as this caller.
    fn by(&mut self, caller: u64) -> &mut Self {
        self.caller = KeyId::of(&caller);
        self
    }

    fn after(&mut self, time: Nanos) -> &mut Self {
        self.now += time;
        self
    }

    fn admit(&mut self) -> Result<Call, Nanos> {
        let admitted = self.circuit.admit(&self.rules, self.now, self.caller);
        admitted.map(|admitted| (admitted, self.now)).map_err(|rejection| rejection.retry_after)
    }

    fn end(&mut self, (mut admitted, started): Call, outcome: Option<Outcome>) -> BreakerState {
        let waited = self.now - started;
        if outcome == Some(Outcome::Success) && !self.rules.is_slow(waited) {
            self.circuit.answered(self.now, &mut admitted, waited);
        }
        self.circuit.settle(&self.rules, self.now, admitted, Ending { outcome, waited });
        self.state()
    }

    /// Makes one call that ends at once, and says whether it was admitted.
    fn call(&mut self, outcome: Outcome) -> bool {
        self.admit().map(|call| self.end(call, Some(outcome))).is_ok()
    }

    /// Makes one call whose caller gives up after `patience`, and says whether it was admitted.
    fn give_up(&mut self, patience: Nanos) -> bool {
        self.admit().map(|call| self.after(patience).end(call, None)).is_ok()
    }

    /// Plays calls that must be admitted: `.` succeeds, `x` fails and `s` takes 2 ms to succeed.
    fn play(&mut self, calls: &str) -> BreakerState {
        for letter in calls.chars() {
            let call = self.admit().unwrap();
            self.after(if letter == 's' { 2 * MILLISECOND } else { 0 });
            self.end(call, Some(if letter == 'x' { Outcome::Failure } else { Outcome::Success }));
        }
        self.state()
    }

    /// Opens it for everyone, by a failure each from callers 100 and up, and lets its time pass.
    fn suffer_an_outage(&mut self) -> &mut Self {
        assert!((100..200).any(|caller| !self.by(caller).call(Outcome::Failure)));
        self.after(10 * SECOND)
    }
}

mod one_caller {
    use super::*;

    #[test]
    fn a_ratio_waits_for_its_minimum_and_a_success_can_complete_it() {
        let mut rig = rig(rules().min_calls(20));
        assert_eq!(rig.play(&"x".repeat(19)), Closed);
        assert!(!rig.circuit.is_healthy(&rig.rules));
        assert_eq!(rig.play("."), Open);
    }

    #[test]
    fn a_run_of_failures_in_busy_traffic_does_not_open_it() {
        assert_eq!(rig(rules()).play(&(".".repeat(50) + &"x".repeat(49))), Closed);
        assert_eq!(rig(rules()).play(&(".".repeat(50) + &"x".repeat(50))), Open);
    }

    #[test]
    fn quick_failures_are_weighed_against_the_calls_still_in_flight() {
        for (failing_in_ten, expected) in [(1, Closed), (6, Open)] {
            let mut rig = rig(rules());
            for number in 0..2_000 {
                match rig.admit() {
                    Ok(call) if number % 10 < failing_in_ten => {
                        rig.end(call, Some(Outcome::Failure));
                    }
                    _ => rig.now += MILLISECOND,
                }
            }
            assert_eq!(rig.state(), expected);
        }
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
        assert_eq!(rig.after(10 * SECOND).play("x..."), Closed);
        assert_eq!(rig.after(9 * SECOND).play("xx"), Open);
    }

    #[test]
    fn a_count_window_holds_the_latest_calls_however_old() {
        let mut rig = rig(rules().window_calls(4).failure_ratio(0.75));
        assert_eq!(rig.play("......xx..x.x"), Closed);
        assert_eq!(rig.after(3_600 * SECOND).play("x"), Open);
    }

    #[test]
    fn slow_calls_are_failures_unless_they_have_their_own_ratio() {
        let slow = || rules().min_calls(4).slow_call(Duration::from_millis(1));
        assert_eq!(rig(slow()).play("s.s."), Open);
        let mut rig = rig(slow().slow_call_ratio(0.75));
        assert_eq!(rig.play("s.s.sss"), Closed);
        assert_eq!(rig.play("s"), Open);
    }

    #[test]
    fn the_open_time_doubles_to_its_bound_and_starts_over_on_closing() {
        let mut rig = rig(rules().consecutive_failures(1).max_open_for(Duration::from_secs(30)));
        for seconds in [10, 20, 30, 30] {
            assert_eq!(rig.play("x"), Open);
            assert_eq!(rig.admit().unwrap_err(), seconds * SECOND);
            rig.after(seconds * SECOND);
        }
        assert_eq!(rig.play("..."), Closed);
        rig.play("x");
        assert_eq!(rig.admit().unwrap_err(), 10 * SECOND);
    }

    #[test]
    fn a_share_of_the_probes_decides() {
        let mut rig = rig(rules().consecutive_failures(1).probes(10).probe_success_ratio(0.7));
        rig.play("x");
        assert_eq!(rig.after(10 * SECOND).play("xxx......"), HalfOpen);
        assert_eq!(rig.play("x"), Open);
        assert_eq!(rig.after(10 * SECOND).play("xxx......."), Closed);
    }

    #[test]
    fn a_probe_that_says_nothing_makes_way_for_another() {
        let mut rig = rig(rules().consecutive_failures(1).probes(1));
        rig.play("x");
        let probe = rig.after(10 * SECOND).admit().unwrap();
        assert!(rig.admit().is_err());
        assert_eq!(rig.end(probe, Some(Outcome::Neither)), HalfOpen);
        assert_eq!(rig.play("."), Closed);
    }

    #[test]
    fn a_probe_that_hangs_gives_way_and_at_last_fails() {
        let mut rig = rig(rules().consecutive_failures(1).probes(1));
        rig.play("x");
        rig.after(10 * SECOND).admit().unwrap();
        assert!(rig.after(9 * SECOND).admit().is_err());
        assert!(rig.after(SECOND).admit().is_ok());
        assert!(rig.after(51 * SECOND).admit().is_err());
        assert_eq!(rig.state(), Open);
    }

    #[test]
    fn a_probe_that_streams_on_succeeds() {
        let mut rig = rig(rules().consecutive_failures(1).probes(1));
        rig.play("x");
        let (mut probe, _) = rig.after(10 * SECOND).admit().unwrap();
        rig.circuit.answered(rig.now, &mut probe, 0);
        assert!(rig.after(10 * SECOND).admit().is_ok());
        assert_eq!(rig.state(), Closed);
    }

    #[test]
    fn a_call_from_before_it_opened_decides_nothing() {
        for outcome in [Outcome::Success, Outcome::Failure] {
            let mut rig = rig(rules().consecutive_failures(1).probes(1));
            let old = rig.admit().unwrap();
            rig.play("x");
            rig.after(10 * SECOND).admit().unwrap();
            assert_eq!(rig.end(old, Some(outcome)), HalfOpen);
        }
    }
}

mod hangs {
    use super::*;

    #[test]
    fn open_streams_do_not_hide_calls_that_hang() {
        let mut rig = rig(rules());
        for _ in 0..50 {
            let (mut stream, _) = rig.admit().unwrap();
            rig.circuit.answered(0, &mut stream, 0);
        }
        (0..5).for_each(|_| _ = rig.admit().unwrap());
        assert!(rig.after(61 * SECOND).admit().is_err());
    }

    #[test]
    fn calls_that_never_end_are_counted_once() {
        let mut rig = rig(rules().consecutive_failures(3));
        let hung = [rig.admit().unwrap(), rig.admit().unwrap()];
        rig.after(61 * SECOND).admit().unwrap();
        assert_eq!(hung.map(|call| rig.end(call, Some(Outcome::Failure))), [Closed; 2]);
        assert!(rig.after(61 * SECOND).admit().is_err());
    }

    #[test]
    fn a_late_answer_ends_a_presumed_hang_and_teaches_it_patience() {
        let mut rig = rig(rules());
        for expected in [Open, Closed] {
            let calls: Vec<_> = (0..5).map(|_| rig.admit().unwrap()).collect();
            rig.after(64 * SECOND).call(Outcome::Neither);
            assert_eq!(rig.state(), expected);
            rig.after(SECOND);
            assert!(calls.iter().all(|&call| rig.end(call, Some(Outcome::Success)) == Closed));
        }
    }

    #[test]
    fn long_calls_are_no_hang_while_others_are_answered() {
        let mut rig = rig(rules().consecutive_failures(1));
        rig.admit().unwrap();
        assert!((0..100).all(|_| rig.after(30 * SECOND).call(Outcome::Success)));
    }

    #[test]
    fn callers_that_give_up_open_it_if_they_gave_the_service_a_chance() {
        for (patience, opens) in [(5, false), (200, true), (1_200, true)] {
            let mut rig = rig(rules());
            rig.play("...");
            assert_eq!((0..1_000).any(|_| !rig.give_up(patience * MILLISECOND)), opens);
        }
    }

    #[test]
    fn giving_up_says_nothing_beside_answers_or_sooner_than_they_come() {
        let mut busy = rig(rules().consecutive_failures(1));
        for _ in 0..20 {
            let impatient = busy.admit().unwrap();
            busy.after(1_400 * MILLISECOND).play(".");
            assert_eq!(busy.after(100 * MILLISECOND).end(impatient, None), Closed);
        }
        let mut long_poll = rig(rules());
        let poll = long_poll.admit().unwrap();
        long_poll.after(30 * SECOND).end(poll, Some(Outcome::Success));
        assert!((0..100).all(|_| long_poll.give_up(5 * SECOND)));
    }
}

mod many_callers {
    use super::*;

    const MALLORY: u64 = 999;

    #[test]
    fn the_only_caller_opens_it_for_itself_as_if_it_were_unknown() {
        let mut rig = rig(rules());
        assert_eq!(rig.by(MALLORY).play(&(".".repeat(50) + &"x".repeat(49))), Closed);
        assert_eq!(rig.play("x"), Open);
        assert_eq!(rig.admit().unwrap_err(), 10 * SECOND);
        assert_eq!(rig.after(10 * SECOND).play(".."), HalfOpen);
        assert_eq!(rig.play("."), Closed);
    }

    #[test]
    fn a_newcomer_is_served_on_a_route_that_one_caller_has_opened() {
        let mut rig = rig(rules());
        assert_eq!(rig.by(MALLORY).play("xxxxx"), Open);
        assert_eq!(rig.by(1).play("."), Closed);
        assert!(rig.by(MALLORY).admit().is_err());
        assert_eq!(rig.after(60 * SECOND).play("x"), Closed);
    }

    #[test]
    fn a_few_bad_callers_cost_the_others_nothing_whatever_their_pattern() {
        for bad_callers in 1..=4 {
            for pattern in ["x", "xxxx.", "x.", "...xxxxxxxxxxxxxxxxxxxxxxxxxxxxxx"] {
                let mut rig = rig(rules());
                let mut pattern = pattern.chars().cycle();
                (0..20).for_each(|caller| _ = rig.by(caller).play("."));
                for turn in 0..2_000 {
                    for _ in 0..8 {
                        let fails = pattern.next() == Some('x');
                        let outcome = if fails { Outcome::Failure } else { Outcome::Success };
                        (0..bad_callers).for_each(|bad| _ = rig.by(MALLORY + bad).call(outcome));
                    }
                    // Everybody fails now and then.
                    let outcome = if turn % 47 == 0 { Outcome::Failure } else { Outcome::Success };
                    assert!(rig.after(200 * MILLISECOND).by(turn % 20).call(outcome));
                    assert_eq!(rig.state(), Closed);
                }
            }
        }
    }

    #[test]
    fn a_route_that_fails_for_everyone_opens_for_newcomers_too() {
        for (callers, gap) in [(3, SECOND), (20, MILLISECOND), (20, 30 * SECOND), (5_000, SECOND)] {
            let mut rig = rig(rules());
            (0..100).for_each(|turn| _ = rig.after(gap).by(turn % callers).play("."));
            for turn in 100..=200 {
                if rig.after(gap).by(turn % callers).call(Outcome::Failure) && rig.state() == Open {
                    break;
                }
            }
            assert!(rig.by(MALLORY).admit().is_err(), "{callers} callers, {gap} ns apart");
        }
    }

    #[test]
    fn a_hang_opens_it_for_everyone_but_one_callers_deadlines_do_not() {
        let mut rig = rig(rules());
        (0..100).for_each(|_| _ = rig.by(MALLORY).give_up(1_500 * MILLISECOND));
        assert_eq!(rig.by(0).play("."), Closed);
        assert!((1..20).any(|caller| !rig.by(caller).give_up(1_500 * MILLISECOND)));
    }

    #[test]
    fn one_caller_cannot_fail_hold_or_drop_the_probes() {
        let tricks: [fn(&mut Rig); 3] =
            [|rig| _ = rig.call(Outcome::Failure), |rig| _ = rig.admit(), |rig| _ = rig.give_up(0)];
        for trick in tricks {
            let mut rig = rig(rules());
            rig.suffer_an_outage();
            for caller in 0..3 {
                (0..10).for_each(|_| trick(rig.by(MALLORY)));
                assert!(rig.by(caller).call(Outcome::Success));
            }
            assert_eq!(rig.state(), Closed);
        }
    }

    #[test]
    fn two_callers_failed_probes_open_it_again_and_closing_forgives_them() {
        let mut rig = rig(rules());
        assert_eq!(rig.suffer_an_outage().by(1).play("x"), HalfOpen);
        assert_eq!(rig.by(2).play("x"), Open);
        assert_eq!(rig.after(10 * SECOND).by(1).play("x"), HalfOpen);
        assert_eq!(rig.by(2).play("..."), Closed);
        assert!(rig.by(1).admit().is_ok());
    }

    #[test]
    fn memory_is_bounded_whatever_addresses_arrive() {
        let mut rig = rig(rules().consecutive_failures(1));
        for caller in (0..30_000).step_by(3) {
            rig.after(MILLISECOND).by(caller).play(".");
            rig.after(MILLISECOND).by(caller + 1).play(".");
            rig.after(MILLISECOND).by(caller + 2).play("x");
        }
        assert_eq!(rig.circuit.callers.votes().len(), SAMPLE_SIZE);
        assert_eq!(rig.circuit.recoveries.len(), SAMPLE_SIZE);
    }
}
