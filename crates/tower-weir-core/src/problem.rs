//! Error bodies as `application/problem+json` (RFC 9457).

use std::fmt::{self, Write};

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};

/// An error body that is being written.
#[derive(Clone, Debug)]
pub struct Problem {
    status: StatusCode,
    /// A JSON object without its closing brace.
    json: String,
}

impl Problem {
    /// The media type.
    pub const CONTENT_TYPE: &'static str = "application/problem+json";

    /// A problem that its status describes, with `detail` for people.
    pub fn new(status: StatusCode, detail: &str) -> Self {
        let title = status.canonical_reason().unwrap_or("Error");
        Self { status, json: "{".into() }.describe(title, detail)
    }

    /// A problem of a registered type.
    pub(crate) fn of_type(uri: &str, title: &str, status: StatusCode, detail: &str) -> Self {
        Self { status, json: "{".into() }.with("type", JsonString(uri)).describe(title, detail)
    }

    fn describe(self, title: &str, detail: &str) -> Self {
        let status = self.status.as_u16();
        self.with("title", JsonString(title))
            .with("status", status)
            .with("detail", JsonString(detail))
    }

    /// Adds a member. `json` must display as a JSON value.
    #[must_use]
    pub fn with(mut self, name: &str, json: impl fmt::Display) -> Self {
        let comma = if self.json.len() > 1 { "," } else { "" };
        _ = write!(self.json, "{comma}{}:{json}", JsonString(name));
        self
    }

    /// The body alone.
    pub fn into_body(self) -> Bytes {
        (self.json + "}").into()
    }

    /// The body, with its status and content type.
    pub fn into_response(self) -> Response<Bytes> {
        let status = self.status;
        let mut response = Response::new(self.into_body());
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(Self::CONTENT_TYPE));
        response
    }
}

/// Displays text as a JSON string. The default build has no JSON library.
pub(crate) struct JsonString<'a>(pub(crate) &'a str);

impl fmt::Display for JsonString<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        for character in self.0.chars() {
            match character {
                '"' | '\\' => write!(f, "\\{character}")?,
                ..' ' => write!(f, "\\u{:04x}", u32::from(character))?,
                _ => f.write_char(character)?,
            }
        }
        f.write_char('"')
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_detail_stays_text() {
        let body = Problem::new(StatusCode::NOT_FOUND, "\"}\\\né").with("near", "[1]").into_body();
        let expected = r#"{"title":"Not Found","status":404,"detail":"\"}\\\u000aé","near":[1]}"#;
        assert_eq!(body, expected);
    }
}
