//! Spaces out an experiment that keeps giving the same answer.

/// The most rounds between two experiments of one kind.
const RAREST: u32 = 16;

#[derive(Debug, Clone, Copy)]
pub(super) struct Backoff {
    interval: u32,
    left: u32,
}

impl Backoff {
    pub(super) fn after(rounds: u32) -> Self {
        Self { interval: rounds, left: rounds }
    }

    pub(super) fn soon() -> Self {
        Self::after(1)
    }

    pub(super) fn doubled(self) -> Self {
        Self::after((2 * self.interval).clamp(2, RAREST))
    }

    /// Counts a round, and tells whether the experiment is due.
    pub(super) fn tick(&mut self) -> bool {
        let due = self.left == 0;
        self.left = self.left.saturating_sub(1);
        due
    }
}
