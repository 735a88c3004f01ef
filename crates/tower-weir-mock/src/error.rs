//! Why a mock cannot be made.

use std::fmt;
use std::path::Path;

use tower_weir_config::PolicyError;

/// A description or a rule that cannot be used. The message names the file and the cause.
#[derive(Clone, Debug)]
pub struct MockError(pub(crate) Cause);

#[derive(Clone, Debug)]
pub(crate) enum Cause {
    Policy(PolicyError),
    Other(String),
}

impl MockError {
    pub(crate) fn new(message: impl fmt::Display) -> Self {
        Self(Cause::Other(message.to_string()))
    }

    pub(crate) fn in_file(file: &Path, cause: impl fmt::Display) -> Self {
        Self::new(format!("{}: {cause}", file.display()))
    }
}

impl From<PolicyError> for MockError {
    fn from(error: PolicyError) -> Self {
        Self(Cause::Policy(error))
    }
}

impl fmt::Display for MockError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Cause::Policy(error) => error.fmt(f),
            Cause::Other(message) => f.write_str(message),
        }
    }
}

impl std::error::Error for MockError {}
