//! The verdicts.

use std::fmt::Display;

#[derive(Default)]
pub(crate) struct Report {
    failures: usize,
}

impl Report {
    pub(crate) fn check(&mut self, holds: bool, claim: impl Display) {
        self.failures += usize::from(!holds);
        println!("{} {claim}", if holds { "ok    " } else { "FAILED" });
    }

    pub(crate) fn has_passed(&self) -> bool {
        self.failures == 0
    }
}
