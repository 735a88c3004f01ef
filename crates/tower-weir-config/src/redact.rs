//! Keeps error messages short, on one line, and free of secrets.
//!
//! A file with a mistake cannot say which of its values are secrets: a password may stand under a
//! misspelled key. So an excerpt hides every value that is not known to be harmless.

use std::ops::Range;

use toml_parser::lexer::TokenKind;

use crate::SourceFile;

const HIDDEN: &str = "…";
/// In characters. It leaves room for the list of a table's keys.
const MAX_CAUSE_LENGTH: usize = 800;
/// How many characters an excerpt shows on each side of the mistake.
const EXCERPT_RADIUS: usize = 60;

/// Whether `word` looks like a word of the file's vocabulary, which tokens and passwords seldom do.
pub(crate) fn is_name(word: &str) -> bool {
    let has_one_case = word == word.to_ascii_uppercase()
        || word.chars().filter(char::is_ascii_uppercase).count() <= 3;
    word.len() <= 32 && has_one_case && word.chars().all(|c| c.is_alphabetic() || "_- ".contains(c))
}

/// `cause` without the credentials of any URL, control characters, or the middle of a long text.
pub(crate) fn cause(cause: &str) -> String {
    let credentials = cause.find("://").zip(cause.rfind('@')).filter(|(scheme, at)| scheme < at);
    let cause = match credentials {
        Some((scheme, at)) => &format!("{}://{HIDDEN}{}", &cause[..scheme], &cause[at..]),
        None => cause,
    };
    let cause = if cause.chars().count() > MAX_CAUSE_LENGTH {
        &format!("{}{}", keep_start(cause, EXCERPT_RADIUS), keep_end(cause, MAX_CAUSE_LENGTH / 4))
    } else {
        cause
    };
    let escape = |c: char| if c.is_control() { c.escape_debug().to_string() } else { c.into() };
    cause.chars().map(escape).collect()
}

/// The part of `line` before `offset` and the part from it on, each cut short and with its values
/// hidden. A value that `cause` quotes is known to be harmless.
pub(crate) fn excerpt(
    source: &SourceFile,
    line: &Range<usize>,
    offset: usize,
    cause: &str,
) -> (String, String) {
    let text = source.text();
    let is_header = text[line.clone()].trim_start().starts_with('[');
    let mut before = String::new();
    let mut after = String::new();
    // Lexed from the top, since the line may be in the middle of a multi-line string.
    let tokens = toml_parser::Source::new(text).lex();
    for token in tokens.take_while(|token| token.span().start() < line.end) {
        let span = token.span().start().max(line.start)..token.span().end().min(line.end);
        let Some(written) = text.get(span.clone()) else { continue };
        let shown = match token.kind() {
            TokenKind::Comment => "",
            TokenKind::Atom => {
                let is_key = is_header || text[span.end..].trim_start().starts_with('=');
                let is_small_number = written.parse::<i16>().is_ok();
                let is_harmless = (is_key && is_name(written) && !source.has_secret_keys)
                    || is_small_number
                    || matches!(written, "true" | "false")
                    || cause.contains(written);
                if is_harmless { written } else { HIDDEN }
            }
            string if string.encoding().is_some() => {
                if cause.contains(written.trim_matches(['"', '\''])) { written } else { "\"…\"" }
            }
            _punctuation => written,
        };
        let side = if span.end <= offset { &mut before } else { &mut after };
        side.push_str(&shown.replace(char::is_control, " "));
    }
    (keep_end(&before, EXCERPT_RADIUS), keep_start(after.trim_end(), EXCERPT_RADIUS))
}

fn keep_start(text: &str, length: usize) -> String {
    let cut = text.char_indices().nth(length);
    cut.map_or_else(|| text.to_owned(), |(at, _)| format!("{}{HIDDEN}", &text[..at]))
}

fn keep_end(text: &str, length: usize) -> String {
    let cut = text.char_indices().nth_back(length);
    cut.map_or_else(|| text.to_owned(), |(at, _)| format!("{HIDDEN}{}", &text[at..]))
}
