//! The syntax of a `callers` file: lines of `"a-key" = "a plan or a rate"`.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::path::Path;

use toml::de::DeValue;

use crate::source::Value;
use crate::{PolicyError, SourceFile, environment};

const MAX_FILE_SIZE: usize = 1 << 30;
/// The TOML parser needs ten times the memory of its input, so it gets this much at a time.
const BATCH_SIZE: usize = 16 << 10;

const SYNTAX: &str = r#"write each caller as `"its-key" = "a plan or a rate"`, with the quotes"#;

/// The text of a `callers` file. Its keys are secrets, so no error shows them.
#[derive(Debug)]
pub struct CallersFile(SourceFile);

/// What is wrong with one line of a [`CallersFile`].
#[derive(Debug)]
pub enum CallerError {
    /// The part before the `=`.
    Key(String),
    /// The part after it.
    Value(String),
}

impl CallersFile {
    /// Reads a file of up to 1 GiB.
    pub fn read(path: &Path) -> Result<Self, PolicyError> {
        SourceFile::read(path, MAX_FILE_SIZE).map(|source| Self(source.with_secret_keys()))
    }

    /// The text and its path.
    pub fn source(&self) -> &SourceFile {
        &self.0
    }

    /// A hash of the text, to tell whether a file has changed without keeping it.
    pub fn checksum(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.0.text().hash(&mut hasher);
        hasher.finish()
    }

    /// Gives `visit` each key with its value, or its list of values, until the first mistake.
    pub fn for_each(
        &self,
        mut visit: impl FnMut(&str, &[&str]) -> Result<(), CallerError>,
    ) -> Result<(), PolicyError> {
        for batch in batches(self.0.text()) {
            let error =
                |offset: usize, cause: &str| self.0.error_at(Some(batch.start + offset), cause);
            for (key, value) in self.0.parse_part(batch.clone())?.get_ref() {
                let key_error = |cause: String| error(key.span().start, &cause);
                let value_error = |cause: String| error(value.span().start, &cause);
                let text = environment::expand_text(key.get_ref()).map_err(key_error)?;
                let values = texts(value).ok_or_else(|| key_error(SYNTAX.into()))?;
                visit(text.trim(), &values).map_err(|error| match error {
                    CallerError::Key(cause) => key_error(cause),
                    CallerError::Value(cause) => value_error(cause),
                })?;
            }
        }
        Ok(())
    }
}

/// A string, or a list of them that is not empty.
fn texts<'a>(value: &'a Value<'_>) -> Option<smallvec::SmallVec<[&'a str; 2]>> {
    let items = match value.get_ref() {
        DeValue::Array(items) if !items.is_empty() => items,
        _ => std::slice::from_ref(value),
    };
    items.iter().map(|item| item.get_ref().as_str().map(str::trim)).collect()
}

/// Cuts the text before lines that start an entry. The lines inside a list have no `=`.
fn batches(text: &str) -> impl Iterator<Item = Range<usize>> {
    let starts_entry = |line: &str| line.split('#').next().is_some_and(|code| code.contains('='));
    let mut lines = text.split_inclusive('\n').peekable();
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end;
        while let Some(line) = lines.next_if(|line| end - start < BATCH_SIZE || !starts_entry(line))
        {
            end += line.len();
        }
        (start < end).then_some(start..end)
    })
}
