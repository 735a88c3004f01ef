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

    /// The `application/problem+json` body of a refusal.
    pub(crate) fn problem(&self, reason: Reason, violated_policies: &[String]) -> Bytes {
        if !violated_policies.is_empty() {
            return problem(&violated_policies.join("\",\""), reason);
        }
        let problems = self.problems.get_or_init(Box::default);
        problems[reason as usize].get_or_init(|| problem(&self.name, reason)).clone()
    }
}

fn problem(name: &str, reason: Reason) -> Bytes {
    const TYPES: &str = "https://iana.org/assignments/http-problem-types#";
    let (base, kind, title) = match reason {
        Reason::RateLimited => (TYPES, "quota-exceeded", "Quota exceeded"),
        Reason::DeadlineExceeded => ("about:", "blank", "Gateway Timeout"),
        Reason::NoPeerAddress => ("about:", "blank", "Internal Server Error"),
        _ => (TYPES, "temporary-reduced-capacity", "Temporary reduced capacity"),
    };
    let (status, detail) = (reason.status().as_u16(), reason.describe());
    Bytes::from(format!(
        "{{\"type\":\"{base}{kind}\",\"title\":\"{title}\",\"status\":{status},\
         \"detail\":\"{detail}\",\"violated-policies\":[\"{name}\"]}}"
    ))
}

impl fmt::Debug for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}
