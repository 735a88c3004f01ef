//! Text made safe for where it is written.

use http::HeaderValue;
use percent_encoding::{CONTROLS, utf8_percent_encode};

/// For XML or HTML, in an element or an attribute.
pub(crate) fn markup(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '&' => escaped.push_str("&amp;"),
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '"' => escaped.push_str("&quot;"),
            '\'' => escaped.push_str("&#39;"),
            '\t' | '\n' | '\r' => escaped.push(c),
            _ => escaped.push(if c.is_control() { char::REPLACEMENT_CHARACTER } else { c }),
        }
    }
    escaped
}

/// For inside a tag and outside quotes, where a space or a slash would start another attribute.
pub(crate) fn unquoted_markup(text: &str) -> String {
    let entity = |c: char| format!("&#{};", u32::from(c));
    " \t\r\n/=".chars().fold(markup(text), |text, c| text.replace(c, &entity(c)))
}

/// Line breaks and whatever else a header cannot hold are percent-encoded.
pub(crate) fn header(text: &str) -> HeaderValue {
    let encoded = utf8_percent_encode(text.trim(), CONTROLS).to_string();
    HeaderValue::try_from(encoded).unwrap_or(HeaderValue::from_static(""))
}

/// Untrusted text made fit for a message: its first 200 characters, without control characters.
pub(crate) fn excerpt(text: &str) -> String {
    let mut chars = text.chars().map(|c| if c.is_control() { '\u{fffd}' } else { c });
    let start: String = chars.by_ref().take(200).collect();
    if chars.next().is_some() { start + "..." } else { start }
}
