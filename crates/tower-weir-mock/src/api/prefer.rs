//! The `Prefer` header, with which a client picks its answer.

use http::HeaderMap;

#[derive(Default)]
pub(super) struct Prefer<'a> {
    pub(super) code: Option<&'a str>,
    pub(super) example: Option<&'a str>,
    /// Prism's name for a body that is generated afresh.
    pub(super) dynamic: Option<bool>,
}

impl<'a> Prefer<'a> {
    pub(super) fn of(request: &'a HeaderMap) -> Self {
        let mut prefer = Self::default();
        let fields = request
            .get_all("prefer")
            .iter()
            .filter_map(|field| str::from_utf8(field.as_bytes()).ok());
        for field in fields {
            let mut quoted = false;
            let preferences = field.split(|c| {
                quoted ^= c == '"';
                !quoted && matches!(c, ',' | ';')
            });
            for (name, value) in preferences.filter_map(|preference| preference.split_once('=')) {
                let value = value.trim().trim_matches('"');
                match &*name.trim().to_ascii_lowercase() {
                    "code" | "status" => prefer.code = Some(value),
                    "example" => prefer.example = Some(value),
                    "dynamic" => prefer.dynamic = Some(value.eq_ignore_ascii_case("true")),
                    _ => {}
                }
            }
        }
        prefer
    }
}
