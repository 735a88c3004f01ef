//! The hash that stands for a key.

use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::LazyLock;

use foldhash::SharedSeed;
use foldhash::quality::FoldHasher;

/// A key's hash under a random seed that never leaves the process.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct KeyId(pub(crate) u64);

/// Drawn from the operating system's randomness, by way of the standard library.
static SEEDS: LazyLock<(u64, SharedSeed)> = LazyLock::new(|| {
    let random = RandomState::new();
    (random.hash_one(0), SharedSeed::from_u64(random.hash_one(1)))
});

impl KeyId {
    /// The id of the one allowance of a layer that has no key.
    pub const EVERYONE: Self = Self(0);

    /// The id of a value.
    #[inline]
    pub fn of(value: &(impl Hash + ?Sized)) -> Self {
        let mut hasher = Self::hasher();
        value.hash(&mut hasher);
        Self::from_hasher(&hasher)
    }

    #[inline]
    pub(super) fn hasher() -> FoldHasher<'static> {
        let (own, shared) = &*SEEDS;
        FoldHasher::with_seed(*own, shared)
    }

    #[inline]
    pub(super) fn from_hasher(hasher: &FoldHasher<'_>) -> Self {
        Self(hasher.finish())
    }

    /// Wraps a hash that was made some other way.
    #[inline]
    pub fn from_bits(hash: u64) -> Self {
        Self(hash)
    }

    /// The hash itself.
    #[inline]
    pub fn to_bits(self) -> u64 {
        self.0
    }
}

// Hashes in a log would help to work out the seed.
impl fmt::Debug for KeyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("KeyId(..)")
    }
}
