//! A layer's name, and the refusal bodies that quote it.

use std::fmt;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use crate::{BuildError, Reason};

const MAX_NAME_LEN: usize = 128;

pub(crate) struct Label {
    pub(crate) name: Arc<str>,
    /// Made at the first refusal, so that an idle layer stays small.
    problems: OnceLock<Box<[OnceLock<Bytes>; Reason::ALL.len()]>>,
}

impl Label {
    /// Names are limited to what JSON and HTTP's structured fields take between quotes as it is.
    pub(crate) fn new(name: &str) -> Result<Self, BuildError> {
        let plain = |byte| matches!(byte, b' '..=b'~') && byte != b'"' && byte != b'\\';
        if !(1..=MAX_NAME_LEN).contains(&name.len()) || !name.bytes().all(plain) {
            let problem = format!(
                "{name:?} goes into response headers, so it must be 1 to {MAX_NAME_LEN} printable \
                 ASCII characters with no quote or backslash"
            );
            return Err(BuildError::new("name", problem));
        }
        Ok(Self { name: name.into(), problems: Default::default() })
    }

    /// The body of a refusal that names this layer alone. Each is written once.
    pub(crate) fn problem(&self, reason: Reason) -> Bytes {
        let problems = self.problems.get_or_init(Box::default);
        problems[reason as usize].get_or_init(|| reason.problem(&[&*self.name])).clone()
    }
}

impl fmt::Debug for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}
