//! Refusing a set share of requests at random, lowest priorities first.

use parking_lot::Mutex;

use crate::Priority;

/// The mix of priorities is estimated from about this many recent requests.
const WINDOW: f64 = 1000.0;

// Boxed, since most layers never have a share and an idle one should stay small.
#[derive(Debug, Default)]
pub(crate) struct DropRatio(Mutex<Option<Box<State>>>);

#[derive(Debug, Default)]
struct State {
    share: f64,
    /// An exponentially decaying count of requests at each priority.
    recent: [f64; Priority::ALL.len()],
}

impl DropRatio {
    pub(crate) fn set(&self, share: f64) {
        let mut state = self.0.lock();
        if share > 0.0 || state.is_some() {
            state.get_or_insert_default().share = share;
        }
    }

    pub(crate) fn share(&self) -> f64 {
        self.0.lock().as_ref().map_or(0.0, |state| state.share)
    }

    pub(crate) fn drops(&self, priority: Priority) -> bool {
        self.0.lock().as_mut().is_some_and(|state| fastrand::f64() < state.probability(priority))
    }
}

impl State {
    /// Counts a request, and returns the probability of dropping it.
    ///
    /// Lower priorities are dropped in full first. For example, with a share of 0.3 and traffic that
    /// is 20% `Low` and 80% `Normal`, `Low` gets 1 or more, and `Normal` gets 0.1 / 0.8.
    fn probability(&mut self, priority: Priority) -> f64 {
        let level = priority as usize;
        self.recent.iter_mut().for_each(|count| *count *= 1.0 - 1.0 / WINDOW);
        self.recent[level] += 1.0;
        let to_refuse = self.share * self.recent.iter().sum::<f64>();
        (to_refuse - self.recent[..level].iter().sum::<f64>()) / self.recent[level]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_share_is_taken_from_the_lowest_priorities() {
        fastrand::seed(1);
        let ratio = DropRatio::default();
        ratio.set(0.375);
        let mut refused = [0; 4];
        for priority in Priority::ALL.into_iter().cycle().take(40_000) {
            refused[priority as usize] += u32::from(ratio.drops(priority));
        }
        let [low, normal, high, critical] = refused;
        assert!(low > 9_950 && normal.abs_diff(5_000) < 200, "{refused:?}");
        assert!(high < 5 && critical == 0, "{refused:?}");
    }
}
