//! Parts of HTTP messages.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::str::FromStr;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING};
use http::{Response, StatusCode};
use serde::{Deserialize, Deserializer, de};
use tower_weir_core::Fallback;

use super::OneOrMore;

/// A request method, in any letter case.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Method(pub http::Method);

from_text!(Method, "a method such as \"GET\"");

impl FromStr for Method {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const USUAL: [&str; 10] = [
            "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE", "QUERY",
        ];
        let name = text.trim().to_ascii_uppercase();
        if matches!(&*name, "*" | "ANY" | "ALL") {
            return Err("to match every method, leave the key out".into());
        }
        // Any token is a method, so only what is one typing error from a common one counts as a mistake.
        let is_one_edit_away = |usual: &&str| strsim::osa_distance(usual, &name) == 1;
        if let Some(meant) = USUAL.into_iter().find(is_one_edit_away) {
            return Err(format!("unknown method {text:?}; did you mean \"{meant}\"?"));
        }
        let method = name.parse().ok().filter(|_| !name.contains('|')).map(Self);
        method
            .ok_or_else(|| format!("{text:?} is not a method; list several as [\"GET\", \"POST\"]"))
    }
}

/// The name of a header, in any letter case.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeaderName(pub http::HeaderName);

from_text!(HeaderName, "the name of a header");

impl FromStr for HeaderName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.trim().parse().map(Self).map_err(|_| match text.split_once([':', '=']) {
            // The value may be a credential.
            Some((name, _)) => format!("give the header's name alone, as in {:?}", name.trim()),
            None => format!("{text:?} is not a header name"),
        })
    }
}

/// The value of a header. A bare number is read as its digits.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HeaderValue(pub http::HeaderValue);

from_text!(HeaderValue, "a header's value in quotes", { "type": ["string", "number"] });

impl FromStr for HeaderValue {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        let value = text.trim().parse().map(Self);
        value.map_err(|_| "a header's value cannot hold a line break or other control character")
    }
}

/// A table whose keys are header names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Headers<V = HeaderValue>(Vec<(http::HeaderName, V)>);

impl<V> Default for Headers<V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<V> Deref for Headers<V> {
    type Target = [(http::HeaderName, V)];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<'de, V: Deserialize<'de>> Deserialize<'de> for Headers<V> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Fields(PhantomData))
    }
}

struct Fields<V>(PhantomData<V>);

impl<'de, V: Deserialize<'de>> de::Visitor<'de> for Fields<V> {
    type Value = Headers<V>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table such as { x-plan = \"free\" }")
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut table: A) -> Result<Headers<V>, A::Error> {
        const MAX_HEADERS: usize = 100;
        let mut fields = Vec::new();
        while let Some((HeaderName(name), value)) = table.next_entry()? {
            if fields.iter().any(|(earlier, _)| *earlier == name) {
                return Err(de::Error::custom(format!("`{name}` is given twice")));
            }
            if fields.len() == MAX_HEADERS {
                return Err(de::Error::custom(format!("more than {MAX_HEADERS} headers")));
            }
            fields.push((name, value));
        }
        Ok(Headers(fields))
    }
}

#[cfg(test)]
impl<V: schemars::JsonSchema> schemars::JsonSchema for Headers<V> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> std::borrow::Cow<'static, str> {
        format!("HeadersOf{}", V::schema_name()).into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        std::collections::BTreeMap::<String, V>::json_schema(generator)
    }
}

/// The status of a final response, from 200 to 599.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub StatusCode);

from_text!(Status, "a status such as 503", { "type": "integer", "minimum": 200, "maximum": 599 });

impl FromStr for Status {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let status = text.trim().parse::<StatusCode>().ok();
        let status = status.filter(|status| (200..600).contains(&status.as_u16())).map(Self);
        status.ok_or_else(|| format!("{text:?} is not a status from 200 to 599"))
    }
}

table! {
    /// A response that is written in the file.
    pub struct FixedResponse {
        /// The status. Default: the refusal's for a fallback, and otherwise 200.
        pub status: Option<Status>,
        /// The body, sent as `text/plain` unless `headers` has a `content-type`.
        #[serde(default)]
        pub body: String,
        /// The response's headers.
        #[serde(default)]
        pub headers: Headers,
        /// The methods that a fallback answers. Default: `GET` and `HEAD` for a 2xx, else all.
        #[serde(default)]
        pub method: OneOrMore<Method>,
    }
}

impl FixedResponse {
    /// The response. The server works out its framing, whatever `headers` says.
    pub fn response(&self, default_status: StatusCode) -> Response<Bytes> {
        let mut response = Response::new(Bytes::from(self.body.clone()));
        *response.status_mut() = self.status.map_or(default_status, |status| status.0);
        let headers = response.headers_mut();
        headers.extend(self.headers.iter().map(|(name, value)| (name.clone(), value.0.clone())));
        if !self.body.is_empty() {
            let plain = http::HeaderValue::from_static("text/plain; charset=utf-8");
            headers.entry(CONTENT_TYPE).or_insert(plain);
        }
        headers.remove(CONTENT_LENGTH);
        headers.remove(TRANSFER_ENCODING);
        response
    }

    /// The response as a fallback. Without a status of its own, it has that of each refusal.
    pub fn fallback(&self) -> Fallback {
        let fallback = match self.status {
            Some(Status(status)) => Fallback::response(self.response(status)),
            None => {
                let fixed = self.response(StatusCode::SERVICE_UNAVAILABLE);
                Fallback::from_fn(move |_, refusal| {
                    let mut response = fixed.clone();
                    *response.status_mut() = refusal.status();
                    response
                })
            }
        };
        if self.method.is_empty() {
            return fallback;
        }
        fallback.methods(self.method.iter().map(|method| method.0.clone()))
    }
}
