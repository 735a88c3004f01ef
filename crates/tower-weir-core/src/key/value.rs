//! A key's exact value, for decisions that a hash collision must not sway.

use std::fmt;
use std::hash::{Hash, Hasher};

use smallvec::SmallVec;

/// The bytes that a key's value feeds to a hasher.
///
/// A count can be filed under a [`KeyId`](super::KeyId). Whatever grants a right, such as an
/// allow-list or a plan, compares these instead.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct KeyValue(SmallVec<[u8; 128]>);

impl KeyValue {
    /// What [`Key::value`](super::Key::value) gives for a request whose key is `value`.
    pub fn of(value: &(impl Hash + ?Sized)) -> Self {
        let mut recorder = Recorder::default();
        value.hash(&mut recorder);
        recorder.0
    }

    /// The value as text, if it was hashed as a `str` is.
    pub fn as_text(&self) -> Option<&str> {
        str::from_utf8(self.0.strip_suffix(&[super::END_OF_TEXT])?).ok()
    }
}

// A key may be a secret.
impl fmt::Debug for KeyValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("KeyValue(..)")
    }
}

/// A hasher that keeps its input instead of hashing it.
#[derive(Clone, Default)]
pub(super) struct Recorder(pub(super) KeyValue);

impl Hasher for Recorder {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        super::KeyId::of(&self.0).to_bits()
    }
}
