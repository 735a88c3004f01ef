//! The real layer on simulated services, in virtual time.

use std::ops::Range;

use http::request::Parts;
use tower_layer::Layer;
use tower_weir_core::{Clock, Priority, key};
use tower_weir_shed::LoadShedLayer;
use tower_weir_simulator::random::{Service, Summary};
use tower_weir_simulator::table::{SCENARIOS, SIZES, Scenario, Score, Size, Target, USUAL};
use tower_weir_simulator::{Attempt, Workload, instance, run, unprotected};

fn shed(workload: &Workload) -> Vec<Attempt> {
    let priority = |request: &Parts| match request.headers.get("x-priority") {
        Some(_) => Priority::Critical,
        None => Priority::Normal,
    };
    // Sampling is random.
    fastrand::seed(1);
    run(workload, |server| {
        let builder = LoadShedLayer::builder().priority(priority).tenant(key::header("x-tenant"));
        let layer = builder.count_body(workload.streams()).clock(Clock::tokio()).build().unwrap();
        instance(layer.layer(server))
    })
}

/// Judges every second seed. Even ones are healthy, and odd ones overloaded.
fn judge(seeds: Range<u64>) -> Summary {
    let judge = |seed| {
        let service = Service::draw(seed, 10_000);
        let workload = service.workload();
        service.judge(&shed(&workload), || run(&workload, unprotected))
    };
    let summary = Summary(seeds.step_by(2).filter_map(judge).collect());
    for verdict in summary.0.iter().filter(|verdict| !verdict.faults.is_empty()) {
        println!("{verdict:.3?}");
    }
    summary
}

#[test]
fn healthy_services_drawn_at_random_are_unharmed() {
    let summary = judge(0..300);
    assert!(summary.0.len() > 120 && summary.unharmed() >= 0.98, "{summary}");
}

// Short runs favour small services, which are the hardest to protect.
#[test]
fn overloaded_services_drawn_at_random_are_protected() {
    let summary = judge(1..300);
    assert!(summary.protected() >= 0.8, "{summary}");
    assert!(summary.goodput() >= 0.96, "{summary}");
}

fn assert_targets(size: Size, wanted: impl Fn(&Scenario) -> bool) {
    let scenarios: Vec<_> = SCENARIOS.iter().filter(|it| it.end <= 20.0 && wanted(it)).collect();
    assert!(!scenarios.is_empty());
    for scenario in scenarios {
        let score = Score::of(&shed(&scenario.workload(size, 1)), scenario, size);
        assert!(score.meets(scenario.target_at(size)), "{}: {score:?}", scenario.name);
    }
}

#[test]
fn the_named_overloads_meet_their_targets() {
    assert_targets(USUAL, |it| matches!(it.target, Target::Overload(_) | Target::Goodput(_)));
}

#[test]
fn the_named_healthy_services_are_refused_nothing() {
    assert_targets(USUAL, |it| it.target == Target::NoneRefused);
}

#[test]
fn a_small_server_meets_its_targets() {
    // Four thrashing cores are already slowed by the first window, so a cold start misleads.
    let wanted = |it: &Scenario| !["ok-wide", "cold-thrash"].contains(&it.name);
    assert_targets(SIZES[1], |it| it.target != Target::None && wanted(it));
}

#[test]
fn callers_who_wait_for_only_five_service_times_are_served() {
    assert_targets(SIZES[5], |it| ["fifo-2x", "thrash-4x", "ok-slower"].contains(&it.name));
}

#[test]
fn callers_with_little_time_to_spare_lose_no_more_than_with_no_layer() {
    for scenario in SCENARIOS.iter().filter(|it| ["ok-wide", "ok-slower-10x"].contains(&it.name)) {
        let workload = scenario.workload(SIZES[3], 1);
        let runs = [shed(&workload), run(&workload, unprotected)];
        let [ours, bare] = runs.map(|attempts| Score::of(&attempts, scenario, SIZES[3]));
        assert!(ours.refused == 0.0 && ours.timed_out < bare.timed_out + 0.05, "{ours:?} {bare:?}");
    }
}

#[test]
fn mixed_costs_do_not_collapse_thrashing_cores() {
    let mixed = SCENARIOS.iter().find(|scenario| scenario.name == "mixed-thrash").unwrap();
    for seed in 1..=3 {
        let score = Score::of(&shed(&mixed.workload(USUAL, seed)), mixed, USUAL);
        assert!(score.goodput > 0.4, "{score:?}");
    }
}

#[test]
fn without_a_layer_an_overload_is_fatal() {
    let attempts = run(&SCENARIOS[0].workload(USUAL, 1), unprotected);
    assert!(Score::of(&attempts, &SCENARIOS[0], USUAL).goodput < 0.2);
}
