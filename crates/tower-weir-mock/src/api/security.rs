//! A description's `security`: whether a request brings the credentials. Any value will do.

use http::request::Parts;
use http::{HeaderValue, StatusCode, header};

use super::{Location, check};
use crate::json::{Json, Text};
use crate::problem::Problem;

/// What a security scheme asks of a request.
#[derive(Clone)]
pub(super) enum Credential {
    ApiKey(Location, Text),
    /// An `Authorization` header with this scheme, such as `Bearer`.
    Authorization(String),
}

impl Credential {
    /// `None` for a scheme that a request does not show, such as mutual TLS.
    pub(super) fn of_scheme(scheme: &Json) -> Option<Self> {
        let field = |name| scheme.get(name).as_str().map(|text| text.trim().to_ascii_lowercase());
        let name = match &*field("type")? {
            "apikey" => {
                let name = scheme.get("name").as_str()?.trim();
                return Some(Self::ApiKey(Location::named(&field("in")?)?, name.into()));
            }
            "http" => field("scheme")?,
            "basic" => "basic".to_owned(),
            "oauth2" | "openidconnect" => "bearer".to_owned(),
            _ => return None,
        };
        let (initial, rest) = name.split_at_checked(1)?;
        Some(Self::Authorization(initial.to_ascii_uppercase() + rest))
    }

    fn is_in(&self, request: &Parts) -> bool {
        match self {
            Self::ApiKey(location, name) => check::sent_pairs(request, *location, name)
                .iter()
                .any(|(key, value)| **key == **name && !value.is_empty()),
            Self::Authorization(scheme) => {
                request.headers.get_all(header::AUTHORIZATION).iter().any(|value| {
                    let value = String::from_utf8_lossy(value.as_bytes());
                    value
                        .trim()
                        .split_once(' ')
                        .is_some_and(|(sent, _)| sent.eq_ignore_ascii_case(scheme))
                })
            }
        }
    }

    fn describe(&self) -> String {
        match self {
            Self::ApiKey(Location::Query, name) => format!("the query parameter `{name}`"),
            Self::ApiKey(location, name) => format!("the {} `{name}`", location.name()),
            Self::Authorization(scheme) => format!("`Authorization: {scheme} ...`"),
        }
    }
}

/// A request needs all the credentials of any one of the `alternatives`.
pub(super) fn check(alternatives: &[Vec<Credential>], request: &Parts) -> Result<(), Problem> {
    let is_met = |needed: &Vec<Credential>| needed.iter().all(|one| one.is_in(request));
    if alternatives.is_empty() || alternatives.iter().any(is_met) {
        return Ok(());
    }
    let described = alternatives
        .iter()
        .take(8)
        .map(|needed| needed.iter().map(Credential::describe).collect::<Vec<_>>().join(" and "));
    let detail = format!("the request needs {}", described.collect::<Vec<_>>().join(", or "));
    // RFC 9110 wants a challenge with every 401, and API keys have no registered scheme.
    let scheme = alternatives.iter().flatten().find_map(|credential| match credential {
        Credential::Authorization(scheme) => Some(&**scheme),
        Credential::ApiKey(..) => None,
    });
    let challenge = format!("{} realm=\"mock\"", scheme.unwrap_or("ApiKey"));
    let challenge = HeaderValue::try_from(challenge).unwrap_or(HeaderValue::from_static("ApiKey"));
    Err(Problem::new(StatusCode::UNAUTHORIZED, detail)
        .with_header(header::WWW_AUTHENTICATE, challenge))
}
