//! One response of a rule, with placeholders for parts of the request.

use std::path::Path;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use tower_weir_config::{Delay, JsonValue, Match, MockAnswer, SourceFile};

use super::condition::from_toml;
use super::escaping::Escaping;
use super::template::Template;
use super::{OnRead, RequestView};
use crate::problem::Problem;
use crate::{escape, file};

const JSON: &str = "application/json";
const TEXT: &str = "text/plain; charset=utf-8";

pub(crate) enum Outcome {
    Answer(Response<Bytes>),
    Drop,
}

#[derive(Default)]
pub(super) struct ResponseTemplate {
    /// The parts that have no placeholder.
    fixed: Response<Bytes>,
    headers: Vec<(HeaderName, Template)>,
    body: Option<Template>,
    delay: Option<Delay>,
    drops: bool,
}

impl ResponseTemplate {
    pub(super) fn new(
        table: &MockAnswer,
        default_status: StatusCode,
        head: &Match,
        source: &SourceFile,
        on_read: OnRead<'_>,
    ) -> Result<Self, String> {
        let template = |text: &str, escaping| match table.quote {
            Some(false) => Ok(None),
            _ => Template::parse(text, escaping, head),
        };
        let (body, default_type) = body(table, source, on_read)?;
        let mut fixed = HeaderMap::new();
        fixed.extend(default_type.map(|media| (CONTENT_TYPE, HeaderValue::from_static(media))));
        let mut headers = Vec::new();
        let framing = [CONTENT_LENGTH, TRANSFER_ENCODING];
        for (name, values) in table.headers.iter().filter(|(name, _)| !framing.contains(name)) {
            fixed.remove(name);
            for value in values.iter() {
                match template(&String::from_utf8_lossy(value.0.as_bytes()), Escaping::Header)? {
                    Some(_) if name == CONTENT_TYPE => {
                        return Err("`content-type` cannot quote the request".into());
                    }
                    Some(quoting) => headers.push((name.clone(), quoting)),
                    None => {
                        fixed.try_append(name, value.0.clone()).map_err(|_| "too many headers")?;
                    }
                }
            }
        }
        let escaping = Escaping::of(
            fixed.get(CONTENT_TYPE).and_then(|media| media.to_str().ok()).unwrap_or(TEXT),
        );
        let escaping = if table.json.is_some() { Escaping::Json } else { escaping };
        let quoting = str::from_utf8(&body).map_or(Ok(None), |text| template(text, escaping))?;
        if table.json.is_some() && !Template::is_json(&String::from_utf8_lossy(&body)) {
            return Err("the text of `json` is not JSON; for other text, use `body`".into());
        }
        let mut response = Response::new(body);
        *response.status_mut() = table.status.map_or(default_status, |status| status.0);
        *response.headers_mut() = fixed;
        Ok(Self { fixed: response, headers, body: quoting, delay: table.delay, drops: table.drop })
    }

    /// What `error_share` gives unless the rule says otherwise.
    pub(super) fn failure() -> Self {
        let problem = Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "the mock failed on purpose");
        Self { fixed: problem.into_response(), ..Self::default() }
    }

    /// The response, if it is sent at once and is the same for every request.
    pub(super) fn constant(&self) -> Option<&Response<Bytes>> {
        let varies = !self.headers.is_empty() || self.body.is_some();
        (!varies && self.delay.is_none() && !self.drops).then_some(&self.fixed)
    }

    pub(super) fn quotes_body(&self) -> bool {
        self.headers
            .iter()
            .map(|(_, template)| template)
            .chain(&self.body)
            .any(Template::quotes_body)
    }

    pub(super) async fn render(&self, call: &RequestView<'_>, head: &Match) -> Outcome {
        pause(self.delay).await;
        if self.drops {
            return Outcome::Drop;
        }
        let mut response = self.fixed.clone();
        for (name, template) in &self.headers {
            _ = response.headers_mut().try_append(name, escape::header(&template.fill(call, head)));
        }
        if let Some(template) = &self.body {
            *response.body_mut() = template.fill(call, head).into();
        }
        Outcome::Answer(response)
    }
}

pub(super) async fn pause(delay: Option<Delay>) {
    if let Some(Delay { shortest, longest }) = delay {
        tokio::time::sleep(shortest + (longest - shortest).mul_f64(fastrand::f64())).await;
    }
}

/// The body, and the media type that it seems to have.
fn body(
    table: &MockAnswer,
    source: &SourceFile,
    on_read: OnRead<'_>,
) -> Result<(Bytes, Option<&'static str>), String> {
    let (body, known_type) = match (&table.body, &table.json, &table.file) {
        (None, None, None) => return Ok((Bytes::new(), None)),
        (Some(text), None, None) => (Bytes::from(text.clone()), None),
        (None, Some(JsonValue(toml::Value::String(text))), None) => {
            (text.clone().into(), Some(JSON))
        }
        (None, Some(JsonValue(value)), None) => (from_toml(value).to_vec().into(), Some(JSON)),
        (None, None, Some(file)) => {
            let path = source.resolve(file);
            on_read(&path);
            let bytes = file::read(&path, file::MAX_BYTES);
            let bytes = Bytes::from(
                bytes.map_err(|cause| format!("{} cannot be read: {cause}", path.display()))?,
            );
            // JSON parsers refuse the byte order mark that some editors add.
            match (media_type(&path), bytes.strip_prefix("\u{feff}".as_bytes())) {
                (Some(JSON), Some(rest)) => (bytes.slice_ref(rest), Some(JSON)),
                (media, _) => (bytes, media),
            }
        }
        _ => return Err("give only one of `body`, `json` and `file`".into()),
    };
    let guess = || match str::from_utf8(&body) {
        Ok(text) if Template::seems_json(text) => JSON,
        Ok(_) => TEXT,
        Err(_) => "application/octet-stream",
    };
    let media = known_type.unwrap_or_else(guess);
    Ok((body, Some(media)))
}

fn media_type(path: &Path) -> Option<&'static str> {
    Some(match &*path.extension()?.to_str()?.to_ascii_lowercase() {
        "json" => JSON,
        "txt" => TEXT,
        "html" | "htm" => "text/html; charset=utf-8",
        "xml" => "application/xml",
        "csv" => "text/csv",
        "yaml" | "yml" => "application/yaml",
        "pdf" => "application/pdf",
        "png" => "image/png",
        "jpg" | "jpeg" => "image/jpeg",
        "svg" => "image/svg+xml",
        _ => return None,
    })
}
