//! Holding what clients saw against the limits. Each uses only times that a stall cannot falsify.

use std::ops::Range;
use std::time::Instant;

use crate::limits::Limit;

/// Longer runs of admissions are checked only as part of the whole.
const MAX_RUN_LENGTH: usize = 500;

/// The span of time whose admissions came closest to their bound, or passed it furthest.
#[derive(Default)]
pub(crate) struct Fullest {
    pub(crate) admitted: usize,
    pub(crate) allowed: f64,
    pub(crate) seconds: f64,
}

impl Fullest {
    fn fullness(&self) -> f64 {
        self.admitted as f64 / self.allowed.max(1.0)
    }
}

/// A request was admitted at some time between its sending and its answer, so a span is charged
/// only for the calls that lie wholly within it.
pub(crate) fn fullest_span(
    limit: &Limit,
    calls: &mut [Range<Instant>],
    data_losses: &[Range<Instant>],
) -> Fullest {
    calls.sort_by_key(|call| call.start);
    let mut fullest = Fullest::default();
    for (first, Range { start, .. }) in calls.iter().enumerate() {
        let longest = if first == 0 { calls.len() } else { MAX_RUN_LENGTH };
        let losses = &data_losses[data_losses.partition_point(|loss| loss.end < *start)..];
        let mut end = *start;
        for (admitted, call) in (1..=longest).zip(&calls[first..]) {
            end = end.max(call.end);
            let bursts = limit.bursts + losses.partition_point(|it| it.start <= end) as f64;
            let seconds = (end - *start).as_secs_f64();
            let allowed = bursts * limit.burst + limit.per_second * seconds;
            let span = Fullest { admitted, allowed, seconds };
            if span.fullness() > fullest.fullness() {
                fullest = span;
            }
        }
    }
    fullest
}

pub(crate) fn most_at_once(spans: &[Range<u64>]) -> usize {
    let mut steps: Vec<_> = spans.iter().flat_map(|it| [(it.start, 1), (it.end, -1)]).collect();
    steps.sort_unstable();
    let open = steps.iter().scan(0, |open, (_, step)| {
        *open += step;
        Some(*open)
    });
    open.max().unwrap_or(0) as usize
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::limits::BUCKET;

    #[test]
    fn a_second_burst_needs_time_or_a_loss_of_data() {
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        let holds = |second_burst: Range<Instant>, losses: &[Range<Instant>]| {
            let bursts = [at(0)..at(1), second_burst];
            let mut calls = bursts.map(|call| vec![call; BUCKET.burst as usize]).concat();
            fullest_span(&BUCKET, &mut calls, losses).fullness() <= 1.0
        };
        assert!(!holds(at(500)..at(501), &[]));
        assert!(holds(at(1_000)..at(1_001), &[]));
        assert!(holds(at(500)..at(60_000), &[]), "a stall is no excess");
        let (between, after) = (at(100)..at(200), at(600)..at(700));
        assert!(holds(at(500)..at(501), &[between]));
        assert!(!holds(at(500)..at(501), &[after]));
    }

    #[test]
    fn spans_that_only_touch_are_not_open_at_once() {
        assert_eq!(most_at_once(&[0..5, 5..9]), 1);
        assert_eq!(most_at_once(&[0..5, 4..9, 1..8, 9..10]), 3);
    }
}
