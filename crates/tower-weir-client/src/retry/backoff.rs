//! The pause before a retry.

use std::time::Duration;

/// Exponential backoff with "equal jitter" (Marc Brooker, *Exponential Backoff and Jitter*): half
/// of each pause is fixed, so that no retry comes at once, and half is random, so that callers who
/// failed together do not return together.
#[derive(Clone, Copy, Debug)]
pub(super) struct Backoff {
    pub(super) first: Duration,
    pub(super) max: Duration,
}

/// The most that is added at random to a wait that the server asked for, as a share of that wait.
const SERVER_WAIT_JITTER: f64 = 0.1;

impl Backoff {
    /// The pause after `tries` tries, the last of which may have asked for a wait.
    pub(super) fn pause(self, tries: u32, asked: Option<Duration>) -> Duration {
        match asked {
            Some(wait) if !wait.is_zero() => {
                wait.saturating_add(wait.mul_f64(SERVER_WAIT_JITTER * fastrand::f64()))
            }
            _ => {
                let step = self.first.saturating_mul(2_u32.saturating_pow(tries - 1));
                let half = step.min(self.max) / 2;
                half + half.mul_f64(fastrand::f64())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_the_greatest_and_never_undercut_the_server() {
        fastrand::seed(1);
        let backoff = Backoff { first: Duration::from_millis(100), max: Duration::from_secs(1) };
        for (tries, asked, least, most) in [
            (1, None, 50, 100),
            (3, None, 200, 400),
            (u32::MAX, None, 500, 1_000),
            (1, Some(Duration::from_secs(2)), 2_000, 2_200),
            (1, Some(Duration::ZERO), 50, 100),
        ] {
            let mut pauses = [(); 2_000].map(|()| backoff.pause(tries, asked).as_millis());
            pauses.sort();
            assert!((least..least + 5).contains(&pauses[0]), "{tries} {asked:?}");
            assert!((most - 5..most).contains(&pauses[1_999]), "{tries} {asked:?}");
        }
    }
}
