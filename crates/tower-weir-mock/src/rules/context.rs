//! Where in a text a quotation stands, which decides how it is escaped.

use crate::syntax::{Syntax, essence};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Context {
    Text,
    /// Outside any string, where a whole value is wanted.
    Json,
    JsonString,
    Yaml,
    YamlString,
    YamlSingleQuoted,
    Csv,
    CsvString,
    Markup,
    Form,
    /// Inside a header that has other text too.
    Header,
    /// The same, for text that is a URL already.
    HeaderUrl,
}

impl Context {
    pub(super) fn of(media_type: &str) -> Self {
        match Syntax::of(media_type) {
            Syntax::Json | Syntax::JsonLines | Syntax::Events => Self::Json,
            Syntax::Yaml => Self::Yaml,
            Syntax::Xml | Syntax::Html => Self::Markup,
            Syntax::Form => Self::Form,
            Syntax::Text if essence(media_type).eq_ignore_ascii_case("text/csv") => Self::Csv,
            Syntax::Multipart | Syntax::Text => Self::Text,
        }
    }

    /// The context at the end of `text`.
    pub(super) fn after(mut self, text: &str) -> Result<Self, String> {
        let mut bytes = text.bytes();
        let mut previous = b' ';
        while let Some(byte) = bytes.next() {
            // In YAML, a quote inside a word is only text.
            let opens = previous.is_ascii_whitespace() || b"[{,:'".contains(&previous);
            self = match (self, byte) {
                (Self::Json, b'"') => Self::JsonString,
                (Self::JsonString, b'"') => Self::Json,
                (Self::Yaml, b'"') if opens => Self::YamlString,
                (Self::Yaml, b'\'') if opens => Self::YamlSingleQuoted,
                (Self::YamlString, b'"') | (Self::YamlSingleQuoted, b'\'') => Self::Yaml,
                (Self::Csv, b'"') => Self::CsvString,
                (Self::CsvString, b'"') => Self::Csv,
                (Self::JsonString | Self::YamlString, b'\\') => {
                    bytes.next().ok_or("a `\\` stands before `{{`")?;
                    self
                }
                _ => self,
            };
            previous = byte;
        }
        Ok(self)
    }

    /// Refuses a quotation between these texts if no escaping would keep it in its place.
    pub(super) fn admits(self, before: &str, after: &str) -> Result<(), &'static str> {
        let stands_between = |before: &str, starts: &str, ends: &str, after: &str| {
            before.chars().next_back().is_none_or(|c| starts.contains(c))
                && after.chars().next().is_none_or(|c| ends.contains(c))
        };
        let is_safe = match self {
            Self::Csv => stands_between(before, ",;\n", ",;\r\n", after),
            Self::Yaml => stands_between(
                before.trim_end_matches(' '),
                ":-[{,\n",
                ":,]}#\r\n",
                after.trim_start_matches(' '),
            ),
            Self::YamlSingleQuoted => false,
            _ => true,
        };
        is_safe.then_some(()).ok_or("cannot be escaped there: put its value in double quotes")
    }
}
