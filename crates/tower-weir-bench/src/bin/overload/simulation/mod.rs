//! Drives a real layer with seeded, open-loop traffic before a model of a backend.

mod backend;
mod contender;
mod scenario;
mod score;
mod server;
mod traffic;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use http::StatusCode;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{sleep_until, timeout};
use tower::ServiceExt;

pub(crate) use self::backend::Kind;
pub(crate) use self::contender::Contender;
use self::contender::Guarded;
use self::scenario::Mix;
pub(crate) use self::scenario::{SCENARIOS, SIZES, Scenario, Size, Target, USUAL, step};
pub(crate) use self::score::Score;
use self::score::{Attempt, Fate};
use self::server::Server;
use self::traffic::{Job, Task};

/// Runs the scenarios side by side, in virtual time unless the contender needs real time.
pub(crate) fn run_all(
    contender: Contender,
    scenarios: &[Scenario],
    size: Size,
    seed: u64,
) -> Vec<Score> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(!contender.needs_real_time()).build();
    // Made and scored apart from the run, which in real time would stall the other scenarios.
    let traffic: Vec<_> = scenarios
        .iter()
        .map(|scenario| traffic::jobs(scenario, scenario.fit(size), seed))
        .collect();
    let runs = scenarios
        .iter()
        .zip(traffic)
        .map(|(&scenario, jobs)| play(contender, scenario, scenario.fit(size), jobs));
    let attempts = runtime.expect("a runtime starts").block_on(join_all(runs));
    scenarios
        .iter()
        .zip(attempts)
        .map(|(scenario, attempts)| Score::of(&attempts, scenario, scenario.fit(size)))
        .collect()
}

pub(crate) fn run(contender: Contender, scenario: &Scenario, size: Size, seed: u64) -> Score {
    run_all(contender, &[*scenario], size, seed)[0]
}

/// The worst of seeds 1 to `seeds` in each respect.
pub(crate) fn worst_of(seeds: u64, contender: Contender, scenario: &Scenario, size: Size) -> Score {
    let scores = (1..=seeds).map(|seed| run(contender, scenario, size, seed));
    scores.reduce(Score::worst).expect("there is a seed")
}

async fn play(
    contender: Contender,
    scenario: Scenario,
    size: Size,
    jobs: Vec<Job>,
) -> Vec<Attempt> {
    let server = Server::new(scenario, size);
    let working = tokio::spawn(server.clone().work());
    let service = contender.guard(server.clone(), size.service);
    let attempts = Arc::new(Mutex::new(Vec::with_capacity(jobs.len())));
    let tries = if scenario.mix == Mix::Retries { 3 } else { 1 };
    let mut callers = JoinSet::new();
    for job in jobs {
        if job.at > server.now() {
            sleep_until(server.instant(job.at)).await;
        }
        let (service, server, attempts) = (service.clone(), server.clone(), attempts.clone());
        callers.spawn(async move {
            for _ in 0..tries {
                let attempt = attempt(service.clone(), &server, job, size.deadline).await;
                attempts.lock().push(attempt);
                if attempt.fate == Fate::Answered {
                    break;
                }
            }
        });
        while callers.try_join_next().is_some() {}
    }
    callers.join_all().await;
    working.abort();
    std::mem::take(&mut attempts.lock())
}

async fn attempt(service: Guarded, server: &Server, job: Job, deadline: f64) -> Attempt {
    let began = server.now();
    let deadline = if job.task == Task::LongPoll { 3600.0 } else { deadline };
    let fate = match timeout(Duration::from_secs_f64(deadline), service.oneshot(job.into_request()))
        .await
    {
        Ok(Ok(StatusCode::OK)) => Fate::Answered,
        Ok(Ok(StatusCode::SERVICE_UNAVAILABLE)) => Fate::Refused,
        Ok(Ok(_)) => Fate::Failed,
        Err(_) => Fate::TimedOut,
    };
    Attempt { job, began, ended: server.now(), fate }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_targets(size: Size, wanted: impl Fn(&Scenario) -> bool) {
        let scenarios: Vec<_> = SCENARIOS.iter().filter(|scenario| wanted(scenario)).collect();
        assert!(!scenarios.is_empty());
        for scenario in scenarios {
            let score = run(Contender::Weir, scenario, size, 1);
            assert!(score.meets(scenario.target_at(size)), "{}: {score:?}", scenario.name);
        }
    }

    #[test]
    fn overloads_meet_their_targets() {
        let quick = ["fifo-2x", "cold-thrash", "halving", "mixed-3x"];
        assert_targets(USUAL, |scenario| quick.contains(&scenario.name));
    }

    #[test]
    fn a_healthy_server_is_refused_nothing() {
        assert_targets(USUAL, |s| s.target == Target::NoneRefused && !s.is_vast);
    }

    #[test]
    fn a_cold_start_into_a_wide_server_loses_nothing() {
        let wide = SCENARIOS.iter().find(|scenario| scenario.is_vast).unwrap();
        let score = run(Contender::Weir, &Scenario { end: 2.0, ..*wide }, USUAL, 1);
        assert!(score.refused == 0.0 && score.timed_out < 0.005, "{score:?}");
    }

    #[test]
    fn a_small_server_meets_its_targets() {
        assert_targets(SIZES[1], |s| s.target != Target::None && s.end <= 20.0 && !s.is_vast);
    }

    #[test]
    fn callers_who_wait_for_only_five_service_times_are_served() {
        assert_targets(SIZES[5], |s| ["cold-thrash", "halving"].contains(&s.name));
    }

    #[test]
    fn mixed_costs_do_not_collapse_thrashing_cores() {
        let mixed = SCENARIOS.iter().find(|scenario| scenario.name == "mixed-thrash").unwrap();
        for size in [SIZES[1], SIZES[3]] {
            let score = worst_of(3, Contender::Weir, mixed, size);
            assert!(score.goodput > 0.4, "{}: {score:?}", size.name);
        }
    }

    #[test]
    fn without_a_layer_the_overload_is_fatal() {
        assert!(run(Contender::Nothing, &SCENARIOS[0], USUAL, 1).goodput < 0.2);
    }
}
