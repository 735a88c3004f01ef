//! Credentials, recognised by the name of their header, parameter or field, and masked.

use crate::json::{Json, Map, Text};
use crate::multipart;
use crate::names::normalized;
use crate::syntax::Syntax;

const MASK: &str = "***";
const SECRET_ENDINGS: [&str; 17] = [
    "accesskey",
    "apikey",
    "assertion",
    "authorization",
    "cookie",
    "credential",
    "credentials",
    "passphrase",
    "passwd",
    "password",
    "privatekey",
    "secret",
    "secretkey",
    "sessionid",
    "signature",
    "subscriptionkey",
    "token",
];
/// Cursors, which a test of paging has to see.
const CURSOR_ENDINGS: [&str; 3] = ["continuationtoken", "nexttoken", "pagetoken"];
/// Secret in a header or a query, but common as the names of plain fields in a body.
const SECRET_WORDS: [&str; 6] = ["auth", "jwt", "key", "pwd", "session", "sig"];

/// Holds the names of a description's API keys, which are masked whatever they are called.
#[derive(Clone, Copy)]
pub(crate) struct Masker<'a>(pub(crate) &'a [Text]);

impl Masker<'_> {
    pub(crate) fn is_secret_parameter(self, name: &str) -> bool {
        let last_word = name.rsplit(['-', '_']).next().unwrap_or(name);
        let has_secret_word = SECRET_WORDS.iter().any(|word| last_word.eq_ignore_ascii_case(word));
        is_secret_field(name)
            || self.0.iter().any(|key| key.eq_ignore_ascii_case(name))
            || has_secret_word && !normalized(name).contains("idempotency")
    }

    /// An `Authorization` header keeps its scheme, as in `Bearer ***`.
    pub(crate) fn header(self, name: &str, value: &str) -> String {
        match value.split_once(' ') {
            Some((scheme, _)) if name.ends_with("authorization") => format!("{scheme} {MASK}"),
            _ if self.is_secret_parameter(name) => MASK.to_owned(),
            _ if name == "referer" => self.url(value),
            _ => value.to_owned(),
        }
    }

    fn url(self, url: &str) -> String {
        let masked = |(path, query)| format!("{path}?{}", self.query(query));
        url.split_once('?').map_or_else(|| url.to_owned(), masked)
    }

    pub(crate) fn query(self, query: &str) -> String {
        mask_pairs(query, |name| self.is_secret_parameter(name))
    }
}

pub(crate) fn mask_body(media_type: &str, body: &[u8]) -> String {
    let text = String::from_utf8_lossy(body);
    // Clients often send JSON under another type, as `curl -d` does.
    match (Json::parse(body), Syntax::of(media_type)) {
        (Ok(value), _) => match mask_json(&value) {
            masked if masked == value => text.into_owned(),
            masked => masked.to_string(),
        },
        (_, Syntax::Form) if !text.starts_with('{') => mask_pairs(&text, is_secret_field),
        (_, Syntax::Multipart) => mask_multipart(&text),
        _ => mask_unstructured(&text),
    }
}

fn mask_json(value: &Json) -> Json {
    match value {
        Json::Array(items) => items.iter().map(mask_json).collect(),
        Json::Object(fields) => {
            let fields = fields.iter().map(|(name, field)| {
                let is_secret =
                    is_secret_field(name) && !matches!(field, Json::Null | Json::Bool(_));
                (name.clone(), if is_secret { MASK.into() } else { mask_json(field) })
            });
            fields.collect::<Map>().into()
        }
        _ => value.clone(),
    }
}

fn mask_multipart(text: &str) -> String {
    let parts = multipart::parts(text).into_iter().map(|part| {
        let is_secret = part.attribute("name").is_some_and(is_secret_field);
        [part.head, if is_secret { MASK } else { part.content }].concat()
    });
    parts.collect::<Vec<_>>().join(&multipart::delimiter(text))
}

/// In XML, broken JSON and the like, all after the first secret's name is masked, since there
/// is no telling where its value ends.
fn mask_unstructured(text: &str) -> String {
    let mut end = 0;
    for word in text.split_inclusive(|c: char| !c.is_alphanumeric() && !"-_".contains(c)) {
        end += word.len();
        if word.ends_with(['"', '\'', '>', '=', ':']) && is_secret_field(word) {
            return format!("{}{MASK}", &text[..end]);
        }
    }
    text.to_owned()
}

fn is_secret_field(name: &str) -> bool {
    let letters = normalized(name);
    let ends_in = |endings: &[&str]| endings.iter().any(|ending| letters.ends_with(ending));
    ends_in(&SECRET_ENDINGS) && !ends_in(&CURSOR_ENDINGS)
}

fn mask_pairs(text: &str, is_secret: impl Fn(&str) -> bool) -> String {
    let pairs = text.split('&').map(|pair| {
        let is_secret = form_urlencoded::parse(pair.as_bytes()).any(|(name, _)| is_secret(&name));
        match pair.split_once('=') {
            Some((name, _)) if is_secret => format!("{name}={MASK}"),
            _ => pair.to_owned(),
        }
    });
    pairs.collect::<Vec<_>>().join("&")
}
