//! A mistake in a file.

use std::fmt;

use crate::{SourceFile, redact};

/// A mistake in a policy, shown as ``weir.toml:7:1: unknown key `brust`; did you mean `burst`?``.
///
/// It is one line, and holds no password, token or other secret of the file, so it can be logged.
///
/// ```
/// # use tower_weir_config::PolicyFile;
/// let error = "[[rate_limit]]\nbrust = 5".parse::<PolicyFile>().unwrap_err();
/// assert_eq!(error.line(), Some(2));
/// assert_eq!(error.cause(), "unknown key `brust`; did you mean `burst`?");
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct PolicyError {
    file: String,
    /// The text, and the byte offset of the mistake in it.
    location: Option<(SourceFile, usize)>,
    cause: String,
}

impl PolicyError {
    /// A mistake in `file` as a whole.
    pub fn new(file: impl fmt::Display, cause: impl fmt::Display) -> Self {
        Self { file: file.to_string(), location: None, cause: redact::cause(&cause.to_string()) }
    }

    pub(crate) fn at(self, source: &SourceFile, offset: Option<usize>) -> Self {
        Self { location: offset.map(|offset| (source.clone(), offset)), ..self }
    }

    /// The file's path as it was given, or `policy` for one parsed from a string.
    pub fn file(&self) -> &str {
        &self.file
    }

    /// The line, counted from 1, unless the mistake is in the file as a whole.
    pub fn line(&self) -> Option<usize> {
        self.location.as_ref().map(|(source, offset)| source.line_at(*offset).number)
    }

    /// What is wrong, and how to mend it.
    pub fn cause(&self) -> &str {
        &self.cause
    }

    /// The text around the mistake, with a `^` under it. Values that could be secrets are shown
    /// as `…`.
    pub fn excerpt(&self) -> Option<String> {
        let (source, offset) = self.location.as_ref()?;
        let line = source.line_at(*offset);
        let (before, after) = redact::excerpt(source, &line.span, *offset, &self.cause);
        let margin = " ".repeat(line.number.to_string().len());
        let indent = " ".repeat(before.chars().count());
        Some(format!("{} | {before}{after}\n{margin} | {indent}^", line.number))
    }
}

impl fmt::Display for PolicyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.file)?;
        if let Some((source, offset)) = &self.location {
            let line = source.line_at(*offset);
            let before = source.text().get(line.span.start..*offset).unwrap_or_default();
            write!(f, ":{}:{}", line.number, before.chars().count() + 1)?;
        }
        write!(f, ": {}", self.cause)
    }
}

// `Debug` is what `unwrap` prints, and what `main` prints when it returns an error.
impl fmt::Debug for PolicyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for PolicyError {}
