//! The names of the keys in Redis. Later releases must read them, so a change is a new version.

use tower_weir_core::BuildError;

const VERSION: &str = "v1";

/// One of the 256 hash tags. A Cluster runs one call on many keys only if they share a tag, so
/// there are few enough for requests to meet in one, and enough to spread over the nodes.
pub(crate) type Group = u8;
pub(crate) const GROUPS: usize = 256;

pub(crate) fn group_of(key: u64) -> Group {
    key.to_be_bytes()[0]
}

/// The Cluster slot of a group's keys.
pub(crate) fn slot_of(group: Group) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(&hex(group)) % 16_384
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

    /// `weir:v1:{3f}:per-user:3f0c1d2e3a4b5c6d`
    pub(crate) fn write_count_key(&self, name: &mut Vec<u8>, rule: &str, key: u64) {
        let digits = key.to_be_bytes().map(hex);
        let (start, rule) = (self.start.as_bytes(), rule.as_bytes());
        for piece in [start, b"{", &digits[0], b"}:", rule, b":", digits.as_flattened()] {
            name.extend_from_slice(piece);
        }
    }

    /// `weir:v1:{0f}:per-user:instances`
    pub(crate) fn census_key(&self, rule: &str) -> (Group, String) {
        let group = rule.bytes().fold(0, Group::wrapping_add);
        (group, format!("{}{{{group:02x}}}:{rule}:instances", self.start))
    }

    /// `weir:v1:{00}:probe`
    pub(crate) fn probe_key(&self, group: Group) -> String {
        format!("{}{{{group:02x}}}:probe", self.start)
    }
}

fn hex(byte: u8) -> [u8; 2] {
    [byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)])
}
