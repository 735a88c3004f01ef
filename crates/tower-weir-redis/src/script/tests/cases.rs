//! What the script does that a meter has no word for.

use tower_weir_core::nanos;
use tower_weir_rate::Meter;

use super::*;

const ALGORITHMS: [fn(Rate) -> Limit; 3] =
    [Limit::token_bucket, Limit::fixed_window, Limit::sliding_window];

#[test]
fn a_step_back_of_the_servers_clock_gives_nothing_and_locks_no_one_out() {
    let mut server = Server::start();
    for algorithm in ALGORITHMS {
        let mut fixture = Fixture::new(&mut server, 7_200 * SECOND);
        let limit = algorithm(Rate::per_second(10));
        assert_eq!(fixture.admits(&fixture.layer(limit), 20), 10);
        fixture.start -= 3_600 * SECOND;
        assert_eq!(fixture.admits(&fixture.layer(limit), 20), 0);
        fixture.pass(SECOND);
        assert_eq!(fixture.admits(&fixture.layer(limit), 20), 10);
    }
}

#[test]
fn instances_with_different_limits_keep_one_count() {
    let mut server = Server::start();
    for (old, new) in ALGORITHMS.into_iter().flat_map(|old| ALGORITHMS.map(|new| (old, new))) {
        for higher in [Rate::per_day(20), Rate::new(20, Duration::from_secs(90_000))] {
            let mut fixture = Fixture::new(&mut server, 0);
            let (old, new) = (old(Rate::per_day(10)), new(higher));
            let turns = [(old, 4), (new, 3), (old, 9), (new, 99), (old, 9), (new, 9)];
            let admitted = turns.map(|(limit, count)| fixture.admits(&fixture.layer(limit), count));
            assert_eq!(admitted, [4, 3, 3, 10, 0, 0], "{old:?} and {new:?}");
        }
    }
}

#[test]
fn a_lower_rate_leaves_a_key_with_nothing_but_not_in_debt() {
    let mut server = Server::start();
    let mut fixture = Fixture::new(&mut server, 0);
    assert_eq!(fixture.admits(&fixture.layer(Rate::per_hour(1_000)), 1_000), 1_000);
    let lower = fixture.layer(Rate::per_hour(10));
    assert_eq!(fixture.admits(&lower, 5), 0);
    fixture.pass(360 * SECOND);
    assert_eq!(fixture.admits(&lower, 5), 1);
}

#[test]
fn the_stored_format_is_the_documented_one() {
    let mut server = Server::start();
    let mut fixture = Fixture::new(&mut server, 0);
    let layer = fixture.layer(ALGORITHMS.map(|algorithm| algorithm(Rate::per_second(10))));
    assert_eq!(fixture.admits(&layer, 3), 3);

    let mut expected = [(fixture.start / 1_000) as f64, 0.0].map(f64::to_le_bytes).concat();
    expected.push(3);
    write(&mut expected, 1, &[1e9, 16e8, 16e9, 16e9, 3e8, 48e8]);
    write(&mut expected, 2, &[1e9, 10.0, 0.0, 0.0, 1e9, 1e9, 3.0]);
    write(&mut expected, 3, &[1e9, 10.0, 83_333_334.0, 10.0, 1e9, 83_333_334.0, 1.0, 0.0, 3.0]);
    let connection = &mut fixture.server.connection;
    let keys: Vec<String> = redis::cmd("KEYS").arg("v1:*").query(connection).unwrap();
    assert_eq!(keys, ["v1:{90}:rule:906f27d188bc146c"]);
    assert_eq!(redis::cmd("GET").arg(&keys[0]).query(connection), Ok(expected));
}

#[test]
fn a_turn_that_is_given_up_goes_to_the_next_only_if_no_one_stands_behind_it() {
    let mut server = Server::start();
    for (leaver, next_turn) in [(1, 3), (2, 2)] {
        let mut fixture = Fixture::new(&mut server, 0);
        let layer = fixture.layer(Limit::leaky_bucket(Rate::per_second(1)).burst(5));
        let mut queue: Vec<_> = (0..3).map(|_| ask(&layer, 1)).collect();
        fixture.run(|_, takes| assert_eq!(takes[0].delays, [SECOND, 2 * SECOND]));
        queue[leaver] = ask(&layer, 0);
        let _next = ask(&layer, 1);
        let mut turns = Vec::new();
        fixture.run(|_, takes| turns.clone_from(&takes[0].delays));
        assert_eq!(turns, [next_turn * SECOND]);
    }
}

#[test]
fn callers_that_leave_before_the_call_take_no_turns() {
    let mut server = Server::start();
    let mut fixture = Fixture::new(&mut server, 0);
    let layer = fixture.layer(Limit::leaky_bucket(Rate::per_second(1)).burst(50));
    let _staying: Vec<_> =
        (0..30).filter_map(|n| Some(ask(&layer, 1)).filter(|_| n % 15 == 0)).collect();
    let mut turns = Vec::new();
    fixture.run(|_, takes| turns.clone_from(&takes[0].delays));
    assert_eq!(turns, [SECOND]);
}

#[test]
fn a_key_whose_charge_is_refunded_soon_expires() {
    let mut server = Server::start();
    for algorithm in ALGORITHMS {
        let mut fixture = Fixture::new(&mut server, 0);
        let layer = fixture.layer(algorithm(Rate::per_day(1)));
        let asking = ask(&layer, 1);
        fixture.run(|_, _| {});
        assert!(fixture.expires > Some(86_400 * SECOND));
        drop(asking);
        fixture.run(|_, _| {});
        assert_eq!(fixture.expires, Some(2 * SECOND));
    }
}

#[test]
fn a_used_up_limit_that_becomes_a_quicker_one_has_refilled_since() {
    let mut server = Server::start();
    for (old, new) in ALGORITHMS.into_iter().flat_map(|old| ALGORITHMS.map(|new| (old, new))) {
        let mut fixture = Fixture::new(&mut server, 0);
        assert_eq!(fixture.admits(&fixture.layer(old(Rate::per_day(10))), 20), 10);
        fixture.pass(4 * SECOND);
        assert_eq!(fixture.admits(&fixture.layer(new(Rate::per_second(5))), 20), 5);
    }
}

#[test]
fn a_month_ends_when_the_calendars_does() {
    let mut server = Server::start();
    // Every month of four years, and the Februaries of 2000 and 2100.
    let days = (0..48).map(|month| 21_200 + month * 61 / 2).chain([11_000, 47_520]);
    for (day, offset) in days.zip([0, 330, -480].into_iter().cycle()) {
        let mut fixture = Fixture::starting_at(&mut server, day * DAY);
        let limit = Limit::calendar_month(3).utc_offset_minutes(offset);
        let left = nanos(Meter::new(limit.into(), 0, day * DAY).usage(&[0, 0], 0)[0].resets_in);
        assert_eq!(fixture.admits(&fixture.layer(limit), 5), 3);
        fixture.pass(left - 1_000);
        assert_eq!(fixture.admits(&fixture.layer(limit), 5), 0, "day {day}");
        fixture.pass(1_000);
        assert_eq!(fixture.admits(&fixture.layer(limit), 5), 3, "day {day}");
    }
}
