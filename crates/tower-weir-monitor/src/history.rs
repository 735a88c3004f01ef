//! What the monitor remembers of past seconds. An idle rule or route takes almost no memory.

use std::collections::VecDeque;
use std::iter::repeat_n;
use std::time::Duration;

/// The seconds that the charts show.
pub(crate) const HISTORY_SECONDS: usize = 300;
/// The seconds over which alerts judge a share of requests.
pub(crate) const RECENT_SECONDS: usize = 10;
/// The seconds that the page means by "now".
pub(crate) const NOW_SECONDS: usize = 5;

/// One second of a chart: a value for each of its `N` series, and a state.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Point<const N: usize> {
    pub(crate) values: [Option<f32>; N],
    pub(crate) state: Option<&'static str>,
}

impl<const N: usize> Point<N> {
    pub(crate) fn new(values: [Option<f64>; N], state: Option<&'static str>) -> Self {
        Self { values: values.map(|value| value.map(|value| value as f32)), state }
    }
}

/// A point for each second, run-length encoded.
#[derive(Default)]
pub(crate) struct History<const N: usize> {
    runs: VecDeque<(Point<N>, usize)>,
    seconds: usize,
}

impl<const N: usize> History<N> {
    pub(crate) fn push(&mut self, point: Point<N>) {
        match self.runs.back_mut() {
            Some((last, length)) if *last == point => *length += 1,
            _ => self.runs.push_back((point, 1)),
        }
        if self.seconds < HISTORY_SECONDS {
            self.seconds += 1;
        } else if let Some((_, length @ 2..)) = self.runs.front_mut() {
            *length -= 1;
        } else {
            self.runs.pop_front();
            if self.runs.len() == 1 {
                self.runs.shrink_to_fit();
            }
        }
    }

    pub(crate) fn repeat_last(&mut self) {
        if let Some(&(last, _)) = self.runs.back() {
            self.push(last);
        }
    }

    /// Oldest first.
    pub(crate) fn points(&self) -> impl Iterator<Item = &Point<N>> {
        self.runs.iter().flat_map(|(point, length)| repeat_n(point, *length))
    }
}

/// Counts over an interval.
pub(crate) trait Tally: Default {
    fn merge(&mut self, other: &Self);
    fn is_empty(&self) -> bool;
}

/// A tally for each of the last [`RECENT_SECONDS`], or none if nothing happened in them.
#[derive(Default)]
pub(crate) struct Recent<T>(VecDeque<T>);

impl<T: Tally> Recent<T> {
    pub(crate) fn push(&mut self, tally: T) {
        if self.0.len() == RECENT_SECONDS {
            self.0.pop_front();
        }
        if tally.is_empty() && self.0.iter().all(T::is_empty) {
            self.0 = VecDeque::new();
        } else {
            self.0.push_back(tally);
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The sum of the last `seconds`.
    pub(crate) fn last(&self, seconds: usize) -> T {
        let mut sum = T::default();
        self.0.iter().rev().take(seconds).for_each(|tally| sum.merge(tally));
        sum
    }
}

pub(crate) fn per_second(count: u64, elapsed: Duration) -> f64 {
    if count == 0 { 0.0 } else { count as f64 / elapsed.as_secs_f64() }
}

pub(crate) fn millis(latency: Option<Duration>) -> Option<f64> {
    latency.map(|latency| latency.as_secs_f64() * 1e3)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_five_minutes_and_an_idle_stretch_is_one_run() {
        let mut history = History::default();
        (0..400).for_each(|second| history.push(Point::new([Some(f64::from(second))], None)));
        (0..298).for_each(|_| history.repeat_last());
        let values = Vec::from_iter(history.points().map(|point| point.values[0]));
        assert_eq!((values.len(), values[0], values[1]), (300, Some(398.0), Some(399.0)));
        history.repeat_last();
        assert_eq!(history.runs.len(), 1);
    }
}
