//! Responses, picked by their status.

use std::str::FromStr;

use super::plain_word;
use crate::explain;

/// The gRPC status codes, from 0.
const GRPC_CODES: [&str; 17] = [
    "ok",
    "cancelled",
    "unknown",
    "invalid-argument",
    "deadline-exceeded",
    "not-found",
    "already-exists",
    "permission-denied",
    "resource-exhausted",
    "failed-precondition",
    "aborted",
    "out-of-range",
    "unimplemented",
    "internal",
    "unavailable",
    "data-loss",
    "unauthenticated",
];

/// The responses with one status, one class of status, or one gRPC status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatusPattern {
    /// `404`
    Status(u16),
    /// `"4xx"`, as its first digit.
    Class(u16),
    /// `"unavailable"`, as its code.
    Grpc(u8),
}

from_text!(StatusPattern, "a status such as 404, \"5xx\" or \"unavailable\"", {
    "type": ["integer", "string"], "minimum": 100, "maximum": 599,
    "examples": [404, "5xx", "unavailable"]
});

impl StatusPattern {
    /// Whether a response with this HTTP status is one of them.
    pub fn has_status(self, status: http::StatusCode) -> bool {
        self == Self::Status(status.as_u16()) || self == Self::Class(status.as_u16() / 100)
    }
}

impl FromStr for StatusPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let word = plain_word(text);
        if !word.starts_with(|first: char| first.is_ascii_digit()) {
            let code = (0..).zip(GRPC_CODES).find(|(_, name)| *name == word);
            let unknown = || explain::unknown("gRPC status", text, &GRPC_CODES);
            return code.map(|(code, _)| Self::Grpc(code)).ok_or_else(unknown);
        }
        match (word.parse(), word.strip_suffix("xx").map(str::parse)) {
            (Ok(status @ 100..=599), _) => Ok(Self::Status(status)),
            (_, Some(Ok(class @ 1..=5))) => Ok(Self::Class(class)),
            _ => Err(format!("{text:?} is not a status such as 404, \"5xx\" or \"unavailable\"")),
        }
    }
}
