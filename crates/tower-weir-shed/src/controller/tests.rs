//! The scenarios are in the benchmark crate's simulator. These tests are of what must always hold.

use super::*;

const ENDINGS: [Ending; 4] = [Ending::Answered, Ending::Failed, Ending::Abandoned, Ending::Refused];

#[test]
fn no_history_breaks_the_bounds_or_leaves_anything_parked() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let range =
            Range { least: random.usize(..3), greatest: [3, 50, usize::MAX][random.usize(..3)] };
        let mut controller = Controller::new(range);
        let (mut now, mut open) = (0.0, Vec::new());
        for _ in 0..50 {
            let step = [0.0, 1e-7, 1e-3, 0.1, 1e5][random.usize(..5)];
            let (backlog, endings) = (random.usize(..3) * 400, &ENDINGS[..=random.usize(..4)]);
            for _ in 0..random.usize(..400) {
                now += step * random.f64();
                let slots = controller.review(Moment { now, in_flight: open.len(), backlog });
                assert!((range.least.max(1)..=range.greatest).contains(&slots), "{controller:?}");
                assert!(controller.limit.is_finite() && controller.baseline.mean.is_finite());
                if open.len() < slots && random.u8(..3) > 0 {
                    let moment = Moment { now, in_flight: open.len() + 1, backlog };
                    let queued = (backlog > 0).then_some(step);
                    open.push(controller.admit(moment, queued, random.u16(1..4)));
                } else if !open.is_empty() {
                    let request = open.swap_remove(random.usize(..open.len()));
                    let ending = endings[random.usize(..endings.len())];
                    controller.end(Moment { now, in_flight: open.len(), backlog }, request, ending);
                }
            }
        }
        while let Some(request) = open.pop() {
            let moment = Moment { now, in_flight: open.len(), backlog: 0 };
            controller.end(moment, request, Ending::Answered);
        }
        assert_eq!(controller.meter.parked(), 0);
    }
}

#[test]
fn a_service_that_fails_everything_as_fast_as_it_used_to_answer_is_not_held_back() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut controller = Controller::new(Range { least: 0, greatest: usize::MAX });
    let mut now = 0.0;
    for number in 0..2_000 {
        let request = controller.admit(Moment { now, in_flight: 1, backlog: 0 }, None, 1);
        now += 0.02 * -(1.0 - random.f64()).ln();
        let ending = if number < 500 { Ending::Answered } else { Ending::Failed };
        controller.end(Moment { now, in_flight: 0, backlog: 0 }, request, ending);
        assert_eq!(controller.state(), "healthy", "after {number}");
    }
}

#[test]
fn it_notices_when_all_callers_leave_within_twice_the_baseline() {
    let mut controller = Controller::new(Range { least: 0, greatest: usize::MAX });
    let mut now = 0.0;
    let mut call = |latency, ending| {
        let request = controller.admit(Moment { now, in_flight: 1, backlog: 0 }, None, 1);
        now += latency;
        controller.end(Moment { now, in_flight: 0, backlog: 0 }, request, ending);
        controller.state()
    };
    assert!((0..200).all(|_| call(0.6, Ending::Answered) == "healthy"));
    assert!((0..20).any(|_| call(1.0, Ending::Abandoned) == "probing"));
}
