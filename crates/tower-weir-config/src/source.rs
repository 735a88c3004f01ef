//! A file's text, and places in it.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};

use crate::error::Place;
use crate::{FilePath, Located, PolicyError, environment, explain};

const LARGEST_FILE: usize = 8 << 20;
/// Each takes one more pass over the text.
const MOST_UNQUOTED_KEYS: usize = 32;

pub(crate) type Value<'a> = Spanned<DeValue<'a>>;

/// The text of a TOML file and where it came from. It is cheap to clone.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Source {
    path: Option<Arc<Path>>,
    text: Arc<str>,
}

impl Source {
    /// Reads a file of up to 8 MiB.
    pub(crate) fn read(path: impl AsRef<Path>) -> Result<Self, PolicyError> {
        let path = path.as_ref();
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(LARGEST_FILE as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| {
                PolicyError::new(path.display(), format!("cannot be read: {error}"))
            })?;
        let source =
            Self { path: Some(path.into()), ..Self::new(&String::from_utf8_lossy(&bytes)) };
        if bytes.len() > LARGEST_FILE {
            return Err(source.too_large());
        }
        if str::from_utf8(&bytes).is_err() {
            let offset = source.text.find(char::REPLACEMENT_CHARACTER);
            return Err(source.error_at(offset, "this is not UTF-8; save the file as UTF-8"));
        }
        Ok(source)
    }

    /// Text that has no file. Paths in it are relative to the working directory.
    pub(crate) fn new(text: &str) -> Self {
        Self { path: None, text: text.trim_start_matches('\u{feff}').into() }
    }

    /// The file that the text came from.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// Whether there is nothing but white space, as in a file about to be written.
    pub(crate) fn is_blank(&self) -> bool {
        self.text.trim().is_empty()
    }

    /// Where a path in the file leads.
    pub fn resolve(&self, path: &FilePath) -> PathBuf {
        self.path().and_then(Path::parent).unwrap_or(Path::new("")).join(&path.0)
    }

    /// Reads the text as `T`, with each `${NAME}` replaced from the environment.
    pub(crate) fn parse<T: DeserializeOwned>(&self) -> Result<T, PolicyError> {
        let mut root = self.tree()?;
        environment::expand_all(&mut root)
            .map_err(|(span, cause)| self.error_at(Some(span.start), cause))?;
        // A variable must stand in quotes, and only serde knows which keys take none.
        let mut unquoted = Vec::new();
        loop {
            let paths: Vec<_> = unquoted.iter().map(Vec::as_slice).collect();
            let input = ValueDeserializer::from(environment::unquote(&root, &paths));
            let error = match T::deserialize(input) {
                Ok(parsed) => return Ok(parsed),
                Err(error) => error,
            };
            let span = error.span();
            let path = span.as_ref().and_then(|span| path_to(&root, span)).unwrap_or_default();
            let written = span.clone().and_then(|span| self.text.get(span)).unwrap_or_default();
            let may_unquote = written.contains("${") && unquoted.len() < MOST_UNQUOTED_KEYS;
            if !may_unquote || unquoted.contains(&path) {
                let cause = explain::reword(error.message(), path.last().copied());
                return Err(self.error_at(span.map(|span| span.start), cause));
            }
            unquoted.push(path);
        }
    }

    /// The line, from 1, on which a value or table starts.
    pub fn line<T>(&self, value: &Located<T>) -> usize {
        self.place(value.span.start).map_or(1, |place| place.line)
    }

    /// A mistake in a value, or in a table as a whole.
    pub fn error<T>(&self, value: &Located<T>, cause: impl fmt::Display) -> PolicyError {
        self.error_at(Some(value.span.start), cause)
    }

    /// A mistake in one key of a table. It points at the table if the key is not written there.
    pub fn error_in<T>(
        &self,
        table: &Located<T>,
        key: &str,
        problem: impl fmt::Display,
    ) -> PolicyError {
        let offset = self.tree().ok().and_then(|root| offset_of(&root, &table.span, key));
        self.error_at(offset.or(Some(table.span.start)), format!("invalid `{key}`: {problem}"))
    }

    /// A mistake in the file as a whole.
    pub fn error_overall(&self, cause: impl fmt::Display) -> PolicyError {
        self.error_at(None, cause)
    }

    fn tree(&self) -> Result<Value<'_>, PolicyError> {
        if self.text.len() > LARGEST_FILE {
            return Err(self.too_large());
        }
        let root = DeTable::parse(&self.text).map_err(|error| {
            let offset = error.span().map(|span| span.start);
            self.error_at(offset, format!("{}{}", error.message(), self.typing_hint(offset)))
        })?;
        Ok(Spanned::new(root.span(), DeValue::Table(root.into_inner())))
    }

    /// Names what pasting from a word processor or a web page left in the line.
    fn typing_hint(&self, offset: Option<usize>) -> &'static str {
        let line = offset.and_then(|offset| self.place(offset)).map(|place| place.text);
        match line.unwrap_or_default() {
            line if line.contains(['“', '”', '‘', '’']) => {
                "; replace the curly quotes with \""
            }
            line if line.contains(['\u{a0}', '\u{200b}', '\u{feff}']) => {
                "; the line has a no-break or zero-width space"
            }
            line if line.starts_with("```") => "; remove the Markdown fence",
            _ => "",
        }
    }

    fn too_large(&self) -> PolicyError {
        self.error_overall(format!("is larger than {} MiB", LARGEST_FILE >> 20))
    }

    fn error_at(&self, offset: Option<usize>, cause: impl fmt::Display) -> PolicyError {
        let file = self.path().unwrap_or(Path::new("policy")).display();
        PolicyError { place: offset.and_then(|at| self.place(at)), ..PolicyError::new(file, cause) }
    }

    fn place(&self, offset: usize) -> Option<Place> {
        let before = self.text.get(..offset)?;
        let line_start = before.rfind('\n').map_or(0, |newline| newline + 1);
        let text = self.text[line_start..].lines().next().unwrap_or_default();
        Some(Place {
            line: before.matches('\n').count() + 1,
            column: before[line_start..].chars().count() + 1,
            text: text.replace(char::is_control, " "),
        })
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source").field("path", &self.path).finish_non_exhaustive()
    }
}

/// The keys that lead to the innermost value at `span`.
fn path_to<'a>(value: &'a Value<'_>, span: &Range<usize>) -> Option<Vec<&'a str>> {
    match value.get_ref() {
        DeValue::Array(values) => values.iter().find_map(|value| path_to(value, span)),
        DeValue::Table(table) => table.iter().find_map(|(key, value)| {
            let here = || value.span().contains(&span.start).then(Vec::new);
            let mut path = path_to(value, span).or_else(here)?;
            path.insert(0, key.get_ref());
            Some(path)
        }),
        _ => None,
    }
}

/// Where `key` is written in the table at `span`.
fn offset_of(value: &Value<'_>, span: &Range<usize>, key: &str) -> Option<usize> {
    match value.get_ref() {
        DeValue::Array(values) => values.iter().find_map(|value| offset_of(value, span, key)),
        DeValue::Table(table) => table.iter().find_map(|(name, inner)| {
            let found = value.span() == *span && name.get_ref() == key;
            found.then(|| name.span().start).or_else(|| offset_of(inner, span, key))
        }),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use crate::PolicyFile;

    #[test]
    fn a_key_is_blamed_in_its_own_table() {
        let table = "[[concurrency]]\nname = 'a'\n  max = 1\n";
        let file: PolicyFile = table.repeat(2).parse().unwrap();
        let error = file.source.error_in(&file.concurrency[1], "max", "too few");
        assert_eq!(error.to_string(), "policy:6:3: invalid `max`: too few");
        assert_eq!(error.excerpt().unwrap(), "6 |   max = 1\n  |   ^");
        assert_eq!(file.source.error_in(&file.concurrency[1], "wait", "").line(), Some(4));
    }

    #[test]
    fn a_variable_that_gives_a_number_leaves_other_keys_of_its_name_as_text() {
        let text = "[[mock]]\nqueue = '${WEIR_TEST_UNSET:-5}'\njson = { queue = '7' }";
        let rule = &text.parse::<PolicyFile>().unwrap().mock[0];
        assert_eq!(rule.queue, Some(5));
        assert_eq!(rule.json.as_ref().unwrap().0["queue"].as_str(), Some("7"));
    }

    #[test]
    fn a_cause_stays_on_one_line() {
        for key in [r#"tenant = "heder:a\nb""#, r#"wait = "5\n""#, r#"path = "/:a\r\u001b""#] {
            let error = format!("[[load_shed]]\n{key}").parse::<PolicyFile>().unwrap_err();
            assert!(!error.to_string().contains(char::is_control), "{error}");
        }
    }

    #[test]
    fn a_misspelled_key_is_given_its_spelling() {
        let error = "[[rate_limit]]\nrate = '1/s'\nbrust = 5".parse::<PolicyFile>().unwrap_err();
        assert_eq!(error.to_string(), "policy:3:1: unknown key `brust`; did you mean `burst`?");
    }
}
