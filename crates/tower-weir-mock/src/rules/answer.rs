//! One answer of a rule.

use std::path::Path;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use tower_weir_config::{Delay, JsonValue, Match, MockAnswer, SourceFile};

use super::condition::from_toml;
use super::context::Context;
use super::template::Template;
use super::{Call, OnRead};
use crate::problem::Problem;
use crate::{escape, file};

const JSON: &str = "application/json";
const TEXT: &str = "text/plain; charset=utf-8";

pub(crate) enum Outcome {
    Answer(Response<Bytes>),
    Drop,
}

#[derive(Default)]
pub(super) struct Answer {
    /// All that does not quote the request.
    fixed: Response<Bytes>,
    headers: Vec<(HeaderName, Template)>,
    body: Option<Template>,
    delay: Option<Delay>,
    drops: bool,
}

impl Answer {
    pub(super) fn new(
        written: &MockAnswer,
        usual_status: StatusCode,
        head: &Match,
        source: &SourceFile,
        on_read: OnRead<'_>,
    ) -> Result<Self, String> {
        let template = |text: &str, context| match written.quote {
            Some(false) => Ok(None),
            _ => Template::parse(text, context, head),
        };
        let (body, usual_type) = body(written, source, on_read)?;
        let mut fixed = HeaderMap::new();
        fixed.extend(usual_type.map(|media| (CONTENT_TYPE, HeaderValue::from_static(media))));
        let mut headers = Vec::new();
        let framing = [CONTENT_LENGTH, TRANSFER_ENCODING];
        for (name, value) in written.headers.iter().filter(|(name, _)| !framing.contains(name)) {
            match template(&String::from_utf8_lossy(value.0.as_bytes()), Context::Header)? {
                Some(_) if name == CONTENT_TYPE => {
                    return Err("`content-type` cannot quote the request".into());
                }
                Some(quoting) => headers.push((name.clone(), quoting)),
                None => _ = fixed.insert(name, value.0.clone()),
            }
        }
        let context = Context::of(
            fixed.get(CONTENT_TYPE).and_then(|media| media.to_str().ok()).unwrap_or(TEXT),
        );
        let context = if written.json.is_some() { Context::Json } else { context };
        let quoting = str::from_utf8(&body).map_or(Ok(None), |text| template(text, context))?;
        if written.json.is_some() && !Template::is_json(&String::from_utf8_lossy(&body)) {
            return Err("the text of `json` is not JSON; for other text, use `body`".into());
        }
        let mut response = Response::new(body);
        *response.status_mut() = written.status.map_or(usual_status, |status| status.0);
        *response.headers_mut() = fixed;
        Ok(Self {
            fixed: response,
            headers,
            body: quoting,
            delay: written.delay,
            drops: written.drop,
        })
    }

    /// What `error_share` gives unless the rule says otherwise.
    pub(super) fn failure() -> Self {
        let problem = Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "the mock failed on purpose");
        Self { fixed: problem.into_response(), ..Self::default() }
    }

    pub(super) fn quotes_body(&self) -> bool {
        self.headers
            .iter()
            .map(|(_, template)| template)
            .chain(&self.body)
            .any(Template::quotes_body)
    }

    pub(super) async fn give(&self, call: &Call<'_>, head: &Match) -> Outcome {
        pause(self.delay).await;
        if self.drops {
            return Outcome::Drop;
        }
        let mut response = self.fixed.clone();
        for (name, template) in &self.headers {
            response.headers_mut().insert(name, escape::header(&template.fill(call, head)));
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
    written: &MockAnswer,
    source: &SourceFile,
    on_read: OnRead<'_>,
) -> Result<(Bytes, Option<&'static str>), String> {
    let (body, known_type) = match (&written.body, &written.json, &written.file) {
        (None, None, None) => return Ok((Bytes::new(), None)),
        (Some(text), None, None) => (Bytes::from(text.clone()), None),
        (None, Some(JsonValue(toml::Value::String(text))), None) => {
            (text.clone().into(), Some(JSON))
        }
        (None, Some(JsonValue(value)), None) => (from_toml(value).to_vec().into(), Some(JSON)),
        (None, None, Some(file)) => {
            let path = source.resolve(file);
            on_read(&path);
            let bytes = file::read(&path, file::MOST_BYTES);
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
