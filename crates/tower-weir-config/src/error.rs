//! A mistake in a file.

use std::fmt;

/// A mistake in a policy, shown as `weir.toml:7:1: unknown key `brust`; did you mean `burst`?`.
///
/// The message leaves out the line's own text, which may hold a secret.
#[derive(Clone, PartialEq, Eq)]
pub struct PolicyError {
    pub(crate) file: String,
    pub(crate) place: Option<Place>,
    pub(crate) cause: String,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Place {
    pub(crate) line: usize,
    pub(crate) column: usize,
    pub(crate) text: String,
}

impl PolicyError {
    /// A mistake in `file` as a whole.
    pub fn new(file: impl fmt::Display, cause: impl fmt::Display) -> Self {
        // A cause may quote the file, and has to stay on one line of a log.
        let mut escaped = String::new();
        for c in cause.to_string().chars() {
            if c.is_control() { escaped.extend(c.escape_debug()) } else { escaped.push(c) }
        }
        Self { file: file.to_string(), place: None, cause: escaped }
    }

    /// The file's path as it was given, or `policy` for one parsed from a string.
    pub fn file(&self) -> &str {
        &self.file
    }

    /// The line, counted from 1, unless the mistake is in the file as a whole.
    pub fn line(&self) -> Option<usize> {
        self.place.as_ref().map(|place| place.line)
    }

    /// What is wrong, and how to mend it.
    pub fn cause(&self) -> &str {
        &self.cause
    }

    /// The line's text with a mark under the mistake, for a terminal and not for a log.
    pub fn excerpt(&self) -> Option<String> {
        let Place { line, column, text } = self.place.as_ref()?;
        let margin = " ".repeat(line.to_string().len());
        Some(format!("{line} | {text}\n{margin} | {}^", " ".repeat(column - 1)))
    }
}

impl fmt::Display for PolicyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.file)?;
        if let Some(Place { line, column, .. }) = &self.place {
            write!(f, ":{line}:{column}")?;
        }
        write!(f, ": {}", self.cause)
    }
}

// This is what `main` and `unwrap` print.
impl fmt::Debug for PolicyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for PolicyError {}
