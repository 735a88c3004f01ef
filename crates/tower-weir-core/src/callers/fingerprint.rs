//! What operators see in place of a key's value.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

const DIGITS: usize = 12;

/// A short keyed hash of a key's value, such as `fp-3fa9c1e07b52`. It is safe to log.
///
/// Instances that have the same admin token give a value the same fingerprint. Without a token, it
/// means something only in the process that made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fingerprint(u64);

impl Fingerprint {
    #[doc(hidden)]
    pub fn from_bits(hash: u64) -> Self {
        Self(hash & ((1 << (4 * DIGITS)) - 1))
    }

    #[doc(hidden)]
    pub fn to_bits(self) -> u64 {
        self.0
    }

    /// The fingerprint that displays as `text`, if there is one.
    pub fn parse(text: &str) -> Option<Self> {
        let digits = text.strip_prefix("fp-").filter(|digits| digits.len() == DIGITS)?;
        u64::from_str_radix(digits, 16).ok().map(Self)
    }

    pub(super) fn in_this_process(value: &[u8]) -> Self {
        static SECRET: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self::from_bits(SECRET.hash_one(value))
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "fp-{:0DIGITS$x}", self.0)
    }
}
