//! Follows only some requests of a busy, healthy service, so that the rest take no lock.

use tower_weir_core::Nanos;

/// Following a request costs a microsecond or two in a real server. All are followed until they
/// come closer together than this...
const CLOSEST: Nanos = 50_000;
/// ...and from then on, one about this often.
const SPACING: Nanos = 500_000;
/// The pace is judged over this many followed requests.
const WINDOW: u64 = 32;
const SPARSEST: u16 = 1024;

#[derive(Debug)]
pub(crate) struct Sampler {
    one_in: u16,
    window_began: Nanos,
    followed: u64,
}

impl Sampler {
    pub(crate) fn new() -> Self {
        Self { one_in: 1, window_began: 0, followed: 0 }
    }

    /// How many requests each followed one stands for.
    pub(crate) fn one_in(&self) -> u16 {
        self.one_in
    }

    pub(crate) fn follow_all(&mut self, now: Nanos) {
        self.begin_window(1, now);
    }

    /// Notes a followed request.
    pub(crate) fn followed(&mut self, now: Nanos) {
        self.followed += 1;
        let elapsed = now.saturating_sub(self.window_began);
        if elapsed > 2 * WINDOW * SPACING {
            let one_in = u64::from(self.one_in) * self.followed * SPACING / elapsed;
            self.begin_window(one_in.max(1) as u16, now);
        } else if self.followed == WINDOW {
            let closest = if self.one_in == 1 { CLOSEST } else { SPACING / 2 };
            let factor = if elapsed < WINDOW * closest { 2 } else { 1 };
            self.begin_window((factor * self.one_in).min(SPARSEST), now);
        }
    }

    fn begin_window(&mut self, one_in: u16, now: Nanos) {
        *self = Self { one_in, window_began: now, followed: 0 };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_thins_out_fast_traffic_and_follows_all_of_slow_traffic_at_once() {
        let (mut sampler, mut now) = (Sampler::new(), 0);
        for _ in 0..1_000 {
            now += u64::from(sampler.one_in()) * 1_000;
            sampler.followed(now);
        }
        assert_eq!(sampler.one_in(), 256);
        sampler.followed(now + 1_000_000_000);
        assert_eq!(sampler.one_in(), 1);
    }
}
