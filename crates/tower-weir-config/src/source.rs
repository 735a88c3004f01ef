//! The text of a TOML file: reading it within limits, and pointing at places in it.

use std::collections::HashMap;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};
use toml_parser::lexer::TokenKind;

use crate::{FilePath, Located, PolicyError, environment, explain};

pub(crate) const MAX_POLICY_SIZE: usize = 8 << 20;

// The TOML parser takes about 50 bytes for each token and 100 for each value, so 8 MiB of `1,1,1`
// would need a gigabyte. Real files of that size stay below these limits.
const MAX_TOKENS: usize = 2_500_000;
const MAX_VALUES: usize = 750_000;

pub(crate) type Value<'a> = Spanned<DeValue<'a>>;

/// The text of a TOML file and where it came from. It is cheap to clone.
#[derive(Clone, Default)]
pub struct SourceFile {
    contents: Arc<Contents>,
    /// Whether an excerpt must hide keys too.
    pub(crate) has_secret_keys: bool,
}

#[derive(Default)]
struct Contents {
    path: Option<PathBuf>,
    text: String,
    /// The offset of each line break, found when a line is first asked for.
    line_breaks: OnceLock<Vec<usize>>,
}

pub(crate) struct Line {
    /// Counted from 1.
    pub(crate) number: usize,
    pub(crate) span: Range<usize>,
}

impl SourceFile {
    /// Reads a UTF-8 file of up to `max_size` bytes.
    pub(crate) fn read(path: &Path, max_size: usize) -> Result<Self, PolicyError> {
        let mut bytes = Vec::new();
        let read = File::open(path)
            .and_then(|file| file.take(max_size as u64 + 1).read_to_end(&mut bytes));
        read.map_err(|error| PolicyError::new(path.display(), format!("cannot be read: {error}")))?;
        if bytes.len() > max_size {
            return Err(PolicyError::new(path.display(), too_large(max_size)));
        }
        let with_text = |text| Self::with_path(Some(path.into()), text);
        String::from_utf8(bytes).map(with_text).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            let source = with_text(String::from_utf8_lossy(valid).into_owned()).with_secret_keys();
            source.error_at(Some(source.text().len()), "this is not UTF-8; save the file as UTF-8")
        })
    }

    /// Text that has no file. Paths in it are relative to the working directory.
    pub(crate) fn new(text: &str) -> Self {
        Self::with_path(None, text.to_owned())
    }

    fn with_path(path: Option<PathBuf>, mut text: String) -> Self {
        text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
        let contents = Arc::new(Contents { path, text, line_breaks: OnceLock::new() });
        Self { contents, has_secret_keys: false }
    }

    pub(crate) fn with_secret_keys(self) -> Self {
        Self { has_secret_keys: true, ..self }
    }

    /// The file that the text came from.
    pub fn path(&self) -> Option<&Path> {
        self.contents.path.as_deref()
    }

    /// The file's text, which may hold secrets.
    pub fn text(&self) -> &str {
        &self.contents.text
    }

    /// Whether there is nothing but white space, as in a file that is about to be written.
    pub fn is_blank(&self) -> bool {
        self.text().trim().is_empty()
    }

    /// Where a path in the file leads.
    pub fn resolve(&self, path: &FilePath) -> PathBuf {
        self.path().and_then(Path::parent).unwrap_or(Path::new("")).join(&path.0)
    }

    /// Reads the text as `T`, with each `${NAME}` replaced from the environment.
    ///
    /// TOML makes a variable stand in quotes even where its key takes a number or a switch, and
    /// only serde knows which keys those are. So when serde refuses a variable's text, the file is
    /// read again with the values of that key unquoted.
    pub(crate) fn parse<T: DeserializeOwned>(&self) -> Result<T, PolicyError> {
        // The first pass, and one for each of up to 32 keys that take a number from a variable.
        const MAX_PASSES: usize = 33;
        if self.text().len() > MAX_POLICY_SIZE {
            return Err(self.error_overall(too_large(MAX_POLICY_SIZE)));
        }
        let mut unquoted = HashMap::new();
        let mut passes = 1;
        loop {
            let mut expansions = Vec::new();
            let error = match self.deserialize(&unquoted, &mut expansions)? {
                Ok(parsed) => return Ok(parsed),
                Err(error) => error,
            };
            let offset = error.span().map(|span| span.start);
            let refused = expansions.iter().find(|expansion| Some(expansion.offset) == offset);
            let refused = refused.filter(|refused| !unquoted.contains_key(&refused.offset));
            let Some(refused) = refused.filter(|_| passes < MAX_PASSES) else {
                return Err(self.explain(&error));
            };
            let same_key = expansions.iter().filter(|other| other.path == refused.path);
            unquoted.extend(same_key.map(|other| (other.offset, other.text.clone())));
            passes += 1;
        }
    }

    /// One pass of [`parse`](Self::parse). Only the inner error may be cured by another.
    fn deserialize<T: DeserializeOwned>(
        &self,
        unquoted: &HashMap<usize, String>,
        expansions: &mut Vec<environment::Expansion>,
    ) -> Result<Result<T, toml::de::Error>, PolicyError> {
        let mut root = self.tree()?;
        environment::expand_all(&mut root, "", unquoted, expansions)
            .map_err(|(offset, cause)| self.error_at(Some(offset), cause))?;
        Ok(T::deserialize(ValueDeserializer::from(root)))
    }

    fn explain(&self, error: &toml::de::Error) -> PolicyError {
        let (Some(span), Ok(root)) = (error.span(), self.tree()) else {
            return self.error_overall(error.message());
        };
        let path = path_to(&root, &span).unwrap_or_default();
        let written = self.text().get(span.clone()).unwrap_or_default();
        self.error_at(Some(span.start), explain::reword(error.message(), &path, written))
    }

    /// The line, from 1, on which a value or table starts.
    pub fn line<T>(&self, value: &Located<T>) -> usize {
        self.line_at(value.span.start).number
    }

    /// A mistake in a value, or in a table as a whole.
    pub fn error<T>(&self, value: &Located<T>, cause: impl fmt::Display) -> PolicyError {
        self.error_at(Some(value.span.start), cause)
    }

    /// A mistake in one key of a table. It points at the table if the key is not written there.
    ///
    /// This parses the file again, so it is for the one mistake that ends a load.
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

    pub(crate) fn error_at(&self, offset: Option<usize>, cause: impl fmt::Display) -> PolicyError {
        let file = self.path().unwrap_or(Path::new("policy")).display();
        let line = offset.map_or("", |offset| &self.text()[self.line_at(offset).span]);
        PolicyError::new(file, environment::hide_values(cause.to_string(), line)).at(self, offset)
    }

    fn tree(&self) -> Result<Value<'_>, PolicyError> {
        let root = self.parse_part(0..self.text().len())?;
        Ok(Spanned::new(root.span(), DeValue::Table(root.into_inner())))
    }

    /// Parses some whole lines of the file. The result's spans count from the start of `part`.
    pub(crate) fn parse_part(
        &self,
        part: Range<usize>,
    ) -> Result<Spanned<DeTable<'_>>, PolicyError> {
        let text = &self.text()[part.clone()];
        if let Some(offset) = first_excess_token(text) {
            let cause = format!("a file has at most {MAX_VALUES} values and {MAX_TOKENS} tokens");
            return Err(self.error_at(Some(part.start + offset), cause));
        }
        DeTable::parse(text).map_err(|error| {
            let offset = error.span().map(|span| part.start + span.start);
            let hint = offset.map_or("", |at| pasting_hint(&self.text()[self.line_at(at).span]));
            self.error_at(offset, format!("{}{hint}", error.message()))
        })
    }

    pub(crate) fn line_at(&self, offset: usize) -> Line {
        let find_breaks = || self.text().match_indices('\n').map(|(at, _)| at).collect();
        let breaks = self.contents.line_breaks.get_or_init(find_breaks);
        let index = breaks.partition_point(|&at| at < offset);
        let start = index.checked_sub(1).map_or(0, |previous| breaks[previous] + 1);
        let end = breaks.get(index).copied().unwrap_or(self.text().len());
        Line { number: index + 1, span: start..end }
    }
}

impl PartialEq for SourceFile {
    fn eq(&self, other: &Self) -> bool {
        self.path() == other.path() && self.text() == other.text()
    }
}

impl Eq for SourceFile {}

impl fmt::Debug for SourceFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SourceFile").field("path", &self.path()).finish_non_exhaustive()
    }
}

fn too_large(max_size: usize) -> String {
    format!("is larger than {} MiB", max_size >> 20)
}

/// Where `text` passes [`MAX_TOKENS`] or [`MAX_VALUES`]. The lexer allocates nothing.
fn first_excess_token(text: &str) -> Option<usize> {
    use TokenKind::{Comma, Dot, Equals, LeftCurlyBracket, LeftSquareBracket};
    // Each token takes at least a byte.
    if text.len() < MAX_VALUES {
        return None;
    }
    let mut values = 0;
    toml_parser::Source::new(text).lex().enumerate().find_map(|(tokens, token)| {
        let starts_value =
            matches!(token.kind(), Equals | Comma | Dot | LeftSquareBracket | LeftCurlyBracket);
        values += usize::from(starts_value);
        (tokens > MAX_TOKENS || values > MAX_VALUES).then(|| token.span().start())
    })
}

/// Names what pasting from a word processor or a web page left in a line that does not parse.
fn pasting_hint(line: &str) -> &'static str {
    if line.contains(['“', '”', '‘', '’']) {
        "; replace the curly quotes with \""
    } else if line.contains(['\u{a0}', '\u{200b}', '\u{feff}']) {
        "; the line has a no-break or zero-width space"
    } else if line.starts_with("```") {
        "; remove the Markdown fence"
    } else {
        ""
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
