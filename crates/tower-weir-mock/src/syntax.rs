//! The syntax that a media type implies: `application/problem+json` is JSON, for example.

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Syntax {
    Json,
    JsonLines,
    Yaml,
    Xml,
    Html,
    Form,
    Multipart,
    Events,
    Text,
}

impl Syntax {
    pub(crate) fn of(media_type: &str) -> Self {
        let essence = essence(media_type).as_bytes();
        let ends = |end: &str| {
            essence[essence.len().saturating_sub(end.len())..].eq_ignore_ascii_case(end.as_bytes())
        };
        let endings = [
            ("ndjson", Self::JsonLines),
            ("jsonl", Self::JsonLines),
            ("json", Self::Json),
            ("json-1.0", Self::Json),
            ("json-1.1", Self::Json),
            ("yaml", Self::Yaml),
            ("html", Self::Html),
            ("/xml", Self::Xml),
            ("+xml", Self::Xml),
            ("x-www-form-urlencoded", Self::Form),
            ("form-data", Self::Multipart),
            ("event-stream", Self::Events),
        ];
        endings.into_iter().find(|(end, _)| ends(end)).map_or(Self::Text, |(_, syntax)| syntax)
    }
}

/// The type without its parameters.
pub(crate) fn essence(media_type: &str) -> &str {
    media_type.split(';').next().unwrap_or_default().trim()
}
