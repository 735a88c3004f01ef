//! A layer's name, and the refusal bodies that quote it.

use std::fmt;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::StatusCode;

use crate::{BuildError, Reason, Refusal};

const MAX_NAME_LEN: usize = 128;

pub(crate) struct Label {
    pub(crate) name: Arc<str>,
    /// Made at the first refusal, so that an idle layer stays small. Each reason has one body for
    /// a 429 and one for any other status.
    problems: OnceLock<Box<[[OnceLock<Bytes>; 2]; Reason::ALL.len()]>>,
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
    pub(crate) fn problem(&self, refusal: &Refusal) -> Bytes {
        let problems = self.problems.get_or_init(Box::default);
        let is_429 = usize::from(refusal.status() == StatusCode::TOO_MANY_REQUESTS);
        problems[refusal.reason() as usize][is_429]
            .get_or_init(|| refusal.problem(&[&*self.name]))
            .clone()
    }
}

impl fmt::Debug for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}
