//! Errors: of a builder, and of a layer that fails instead of answering.

use std::fmt;

use crate::Refusal;

/// A setting that cannot work.
///
/// ```
/// # use tower_weir_core::key;
/// let error = key::client_ip().behind(["10.0.0.0/80"]).check().unwrap_err();
/// assert_eq!(error.setting(), "behind");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BuildError {
    setting: &'static str,
    problem: String,
}

impl BuildError {
    /// An error in the builder method `setting`. `problem` says what is wrong and how to fix it.
    pub fn new(setting: &'static str, problem: impl Into<String>) -> Self {
        Self { setting, problem: problem.into() }
    }

    /// Returns `share` if it is from 0 to 1, and otherwise an error in `setting`.
    pub fn check_share(setting: &'static str, share: f64) -> Result<f64, Self> {
        if (0.0..=1.0).contains(&share) {
            return Ok(share);
        }
        Err(Self::new(setting, format!("{share} is not between 0 and 1 (half is 0.5)")))
    }

    /// The name of the builder method at fault.
    pub fn setting(&self) -> &'static str {
        self.setting
    }

    /// What is wrong with it.
    pub fn problem(&self) -> &str {
        &self.problem
    }
}

impl fmt::Display for BuildError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "invalid `{}`: {}", self.setting, self.problem)
    }
}

impl std::error::Error for BuildError {}

/// The error of a layer made with `.errors()` or `.http_errors()`.
///
/// ```
/// # use tower_weir_core::Error;
/// fn explain(error: Error<std::io::Error>) -> String {
///     match error {
///         Error::Refused(refusal) => format!("try again in {:?}", refusal.retry_after()),
///         Error::Inner(error) => format!("failed: {error}"),
///     }
/// }
/// ```
#[derive(Clone, Debug)]
pub enum Error<E> {
    /// The layer refused the request, which never reached the inner service.
    Refused(Refusal),
    /// The inner service failed.
    Inner(E),
}

impl<E> Error<E> {
    /// The refusal, if that is what this is.
    pub fn refusal(&self) -> Option<&Refusal> {
        match self {
            Self::Refused(refusal) => Some(refusal),
            Self::Inner(_) => None,
        }
    }
}

impl<E> Error<Error<E>> {
    /// Merges the errors of two stacked layers.
    pub fn flatten(self) -> Error<E> {
        match self {
            Self::Refused(refusal) => Error::Refused(refusal),
            Self::Inner(inner) => inner,
        }
    }
}

impl<E: fmt::Display> fmt::Display for Error<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(refusal) => refusal.fmt(f),
            Self::Inner(inner) => inner.fmt(f),
        }
    }
}

// No `source`: it would need `E: Error`, which tower's `BoxError` is not.
impl<E: fmt::Debug + fmt::Display> std::error::Error for Error<E> {}
