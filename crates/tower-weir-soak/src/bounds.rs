//! Holding what clients saw against the limits. Each uses only times that a stall cannot falsify.

use std::ops::Range;
use std::time::{Duration, Instant};

use crate::limits::Limit;

/// Longer runs of admissions are checked only as part of the whole.
const MAX_RUN_LENGTH: usize = 500;
/// A shared slot is safe for this long. After that it needs a renewal, which a stall can delay.
const SLOT_LEASE: Duration = Duration::from_secs(24);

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

/// A stream that arrived whole.
#[derive(Clone)]
pub(crate) struct Stream {
    /// From the sending of the request to the response's head.
    pub(crate) admission: Range<Instant>,
    /// When the request was sent, in Unix microseconds.
    pub(crate) sent: u64,
    /// From the writing of its first line to that of its last, likewise.
    pub(crate) lines: Range<u64>,
}

/// A Redis that has lost its data gives out slots before it hears which are held. So streams are
/// held against each other only if they were surely admitted between the same two losses.
pub(crate) fn most_in_shared_slots(streams: &[Stream], data_losses: &[Range<Instant>]) -> usize {
    let mut between_losses = vec![Vec::new(); data_losses.len() + 1];
    for Stream { admission, sent, lines } in streams {
        let before = data_losses.partition_point(|loss| loss.end <= admission.start);
        if data_losses.get(before).is_none_or(|next| admission.end < next.start) {
            let lease_end = sent + SLOT_LEASE.as_micros() as u64;
            between_losses[before].push(lines.start..lines.end.min(lease_end));
        }
    }
    between_losses.into_iter().map(most_at_once).max().unwrap_or(0)
}

pub(crate) fn most_at_once(spans: impl IntoIterator<Item = Range<u64>>) -> usize {
    let spans = spans.into_iter().filter(|span| !span.is_empty());
    let mut steps: Vec<_> = spans.flat_map(|it| [(it.start, 1), (it.end, -1)]).collect();
    steps.sort_unstable();
    let open = steps.iter().scan(0, |open, (_, step)| {
        *open += step;
        Some(*open)
    });
    open.max().unwrap_or(0) as usize
}

#[cfg(test)]
mod tests {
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
        assert_eq!(most_at_once([0..5, 5..9]), 1);
        assert_eq!(most_at_once([0..5, 4..9, 1..8, 9..10]), 3);
    }

    #[test]
    fn a_shared_slot_may_be_given_twice_only_after_a_loss_of_data_or_of_its_lease() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let stream = |from: u64, to: u64| Stream {
            admission: at(from)..at(from + 1),
            sent: from * 1_000_000,
            lines: (from + 1) * 1_000_000..to * 1_000_000,
        };
        let overlapping = [stream(0, 20), stream(10, 20)];
        assert_eq!(most_in_shared_slots(&overlapping, &[]), 2);
        assert_eq!(most_in_shared_slots(&overlapping, &[at(15)..at(16), at(30)..at(31)]), 2);
        assert_eq!(most_in_shared_slots(&overlapping, &[at(5)..at(6), at(30)..at(31)]), 1);
        assert_eq!(most_in_shared_slots(&[stream(0, 60), stream(30, 60)], &[]), 1);
    }
}
