//! Why a mock cannot be made.

use std::fmt;
use std::path::Path;

use tower_weir_config::PolicyError;

/// A description or a rule that cannot be used. The message names the file and the cause.
#[derive(Clone, Debug)]
pub struct MockError(String);

impl MockError {
    pub(crate) fn new(message: impl fmt::Display) -> Self {
        Self(message.to_string())
    }

    pub(crate) fn in_file(file: &Path, cause: impl fmt::Display) -> Self {
        Self(format!("{}: {cause}", file.display()))
    }
}

impl From<PolicyError> for MockError {
    fn from(error: PolicyError) -> Self {
        Self::new(error)
    }
}

impl fmt::Display for MockError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for MockError {}
