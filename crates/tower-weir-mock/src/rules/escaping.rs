//! Contextual auto-escaping, as in Go's `html/template`: a small lexer follows the text of a
//! template, and its state at a placeholder decides how the value is escaped.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::escape;
use crate::json::Json;
use crate::syntax::{Syntax, essence};

/// What would end a cookie, a link or a quoted string inside a header.
const HEADER_DELIMITERS: &AsciiSet =
    &CONTROLS.add(b'"').add(b';').add(b',').add(b'\\').add(b'<').add(b'>');
/// Those, and what would end a part of a URL.
const DELIMITERS: &AsciiSet = &HEADER_DELIMITERS.add(b'&').add(b'#').add(b'?').add(b'/').add(b'%');

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Escaping {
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
    /// Inside `<` and `>`, but in no quotes.
    Tag,
    /// Inside a tag, between two of this quote.
    Attribute(u8),
    Form,
    /// Inside a header that has other text too.
    Header,
    /// The same, for text that is a URL already.
    HeaderUrl,
}

impl Escaping {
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

    /// The lexer's state after `text`.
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
                (Self::Markup, b'<') => Self::Tag,
                (Self::Tag, b'!' | b' ') if previous == b'<' => Self::Markup,
                (Self::Tag, b'>') => Self::Markup,
                (Self::Tag, b'"' | b'\'') => Self::Attribute(byte),
                (Self::Attribute(quote), _) if byte == quote => Self::Tag,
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

    /// Refuses a placeholder between these texts if no escaping would keep it in its place.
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

    /// Whether a whole JSON value goes here, and not text.
    pub(super) fn takes_a_value(self) -> bool {
        matches!(self, Self::Json | Self::Yaml)
    }

    pub(super) fn escape(self, text: &str) -> String {
        match self {
            Self::Json | Self::Yaml => Json::from(text).to_string(),
            Self::JsonString | Self::YamlString | Self::YamlSingleQuoted => {
                let quoted = Self::Json.escape(text);
                quoted[1..quoted.len() - 1].to_owned()
            }
            Self::Csv if text.contains([',', ';', '"', '\r', '\n']) => {
                format!("\"{}\"", Self::CsvString.escape(text))
            }
            Self::Csv | Self::Text => text.to_owned(),
            Self::CsvString => text.replace('"', "\"\""),
            Self::Markup | Self::Attribute(_) => escape::markup(text),
            Self::Tag => escape::unquoted_markup(text),
            Self::Form => form_urlencoded::byte_serialize(text.as_bytes()).collect(),
            Self::Header => utf8_percent_encode(text, DELIMITERS).collect(),
            Self::HeaderUrl => utf8_percent_encode(text, HEADER_DELIMITERS).collect(),
        }
    }
}
