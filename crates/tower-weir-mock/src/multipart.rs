//! The parts of a `multipart/form-data` body (RFC 7578).

/// A part, or the text around the parts, which has no name.
pub(crate) struct Part<'a> {
    /// Its header lines with the blank line after them.
    pub(crate) head: &'a str,
    pub(crate) content: &'a str,
}

/// What separates the parts: a line break and the boundary, which is the body's first line that
/// starts with `--`.
pub(crate) fn delimiter(body: &str) -> String {
    format!("\n{}", body.lines().find(|line| line.starts_with("--")).unwrap_or("--"))
}

/// Joined by the [`delimiter`], they are the whole body again.
pub(crate) fn parts(body: &str) -> Vec<Part<'_>> {
    let delimiter = delimiter(body);
    let parts = body.split(&delimiter).map(|part| {
        let blank_line =
            ["\r\n\r\n", "\n\n"].iter().filter_map(|end| Some(part.find(end)? + end.len())).min();
        let (head, content) = part.split_at(blank_line.unwrap_or(part.len()));
        Part { head, content }
    });
    parts.collect()
}

impl<'a> Part<'a> {
    /// An attribute of its `Content-Disposition`, such as `name` or `filename`.
    pub(crate) fn attribute(&self, name: &str) -> Option<&'a str> {
        let mut fields = self.head.lines().filter_map(|line| line.split_once(':'));
        let (_, disposition) =
            fields.find(|(field, _)| field.eq_ignore_ascii_case("content-disposition"))?;
        let mut attributes = disposition.split(';').filter_map(|text| text.trim().split_once('='));
        attributes.find(|(key, _)| *key == name).map(|(_, value)| value.trim_matches('"'))
    }

    /// Its name and text, unless it is a file.
    pub(crate) fn as_field(&self) -> Option<(&'a str, &'a str)> {
        let name = self.attribute("name").filter(|_| self.attribute("filename").is_none())?;
        Some((name, self.content.strip_suffix('\r').unwrap_or(self.content)))
    }
}
