//! The names of the keys in Redis. Later releases must read them, so a change is a new version.

use tower_weir_core::BuildError;

const VERSION: &str = "v1";
const CLUSTER_SLOTS: u16 = 16_384;

/// One of the 256 hash tags. A Cluster runs one call on many keys only if they share a tag, so
/// there are few enough for requests to meet in one, and enough to spread over the nodes.
pub(crate) type HashTag = u8;
pub(crate) const HASH_TAGS: usize = 256;

/// The hash tag of a key's digest.
pub(crate) fn hash_tag_of(key: u64) -> HashTag {
    key.to_be_bytes()[0]
}

/// The Cluster slot of the keys with a hash tag.
pub(crate) fn slot_of(hash_tag: HashTag) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(&hex(hash_tag)) % CLUSTER_SLOTS
}

#[derive(Debug)]
pub(crate) struct Layout {
    /// The prefix and the version.
    start: String,
}

impl Layout {
    pub(crate) fn new(prefix: &str) -> Result<Self, BuildError> {
        if prefix.contains(['{', '}']) {
            let problem = "it must not hold a brace, which would put all keys on one Cluster node";
            return Err(BuildError::new("prefix", problem));
        }
        let colon = if prefix.is_empty() || prefix.ends_with(':') { "" } else { ":" };
        Ok(Self { start: format!("{prefix}{colon}{VERSION}:") })
    }

    /// Appends the name of a rate limit's key: `weir:v1:{3f}:per-user:3f0c1d2e3a4b5c6d`.
    pub(crate) fn write_count_key(&self, name: &mut Vec<u8>, rule: &str, key: u64) {
        let digits = key.to_be_bytes().map(hex);
        let start = self.start.as_bytes();
        for piece in [start, b"{", &digits[0], b"}:", rule.as_bytes(), b":", digits.as_flattened()]
        {
            name.extend_from_slice(piece);
        }
    }

    /// The name of any other key: `weir:v1:{3f}:NAME`.
    pub(crate) fn key(&self, hash_tag: HashTag, name: impl std::fmt::Display) -> String {
        format!("{}{{{hash_tag:02x}}}:{name}", self.start)
    }
}

fn hex(byte: u8) -> [u8; 2] {
    [byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)])
}
