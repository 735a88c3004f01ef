//! `key`, `tenant`, and lists of their values.

use std::hash::{Hash, Hasher};

use http::request::Parts;
use smallvec::SmallVec;
use tower_weir_config::{KeyChoice, KeyPart, Match, PolicyError, RuleTable, Secret, nearest};
use tower_weir_core::key::{self, AllowList, Key};

use super::RuleSpec;

const MAX_PARTS: usize = 16;
/// It leaves the value out, as that may be an API key under the wrong rule.
const ONLY_ADDRESSES: &str =
    "the rule has no key but the client's address, so list addresses or networks";

/// Text copied out of a request. It hashes as a `str` does, and allocates only if it is long.
struct Text(SmallVec<[u8; 64]>);

impl Text {
    fn of(text: &str) -> Self {
        Self(text.as_bytes().into())
    }
}

impl Hash for Text {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        key::write_text(&self.0, hasher);
    }
}

impl<T: RuleTable> RuleSpec<'_, T> {
    /// Who the caller is, by `setting`: the client's address if it is left out, and with `none` the
    /// same for every request.
    pub(super) fn caller_key(
        &self,
        setting: &str,
        parts: &[KeyChoice],
    ) -> Result<Key, PolicyError> {
        Ok(match self.key(setting, parts)? {
            Some(key) => key,
            None if parts.is_empty() => self.context.client.clone().into(),
            None => key::from_fn(|_| Some(())),
        })
    }

    /// The key that `setting` describes, unless it is left out or is `none`.
    pub(super) fn key(
        &self,
        setting: &str,
        parts: &[KeyChoice],
    ) -> Result<Option<Key>, PolicyError> {
        if parts.len() > MAX_PARTS {
            return Err(self.error(setting, format!("a key has at most {MAX_PARTS} parts")));
        }
        let choose = |choice: &KeyChoice| {
            let keys = choice.0.iter().filter_map(|part| self.part(part).transpose());
            Ok(keys.collect::<Result<Vec<_>, String>>()?.into_iter().reduce(Key::or))
        };
        let keys: Result<Vec<_>, String> = parts.iter().map(choose).collect();
        let keys = keys.map_err(|problem| self.error(setting, problem))?;
        let key = keys.into_iter().flatten().reduce(Key::and);
        if parts.iter().any(|choice| choice.0.contains(&KeyPart::ClientIp)) {
            return Ok(key);
        }
        Ok(key.map(|key| key.with_client(self.context.client.clone())))
    }

    /// The callers that `allow`, or a plan's `keys`, lists.
    pub(super) fn listed(&self, key: &[KeyChoice], values: &[Secret]) -> Result<AllowList, String> {
        let values = values.iter().map(Secret::expose);
        let (networks, texts): (Vec<_>, Vec<_>) = values.partition(|it| is_network(it, key));
        let by_address = self.context.client.clone().within(&networks);
        if texts.is_empty() {
            return Ok(by_address);
        }
        let by_value = self.listable_key(key)?.one_of(texts);
        Ok(if networks.is_empty() { by_value } else { by_value.or(by_address) })
    }

    /// The key whose values a list names.
    pub(super) fn listable_key(&self, key: &[KeyChoice]) -> Result<Key, String> {
        self.part(listable_part(key)?)?.ok_or_else(|| ONLY_ADDRESSES.into())
    }

    fn part(&self, part: &KeyPart) -> Result<Option<Key>, String> {
        let matching = self.table.common().matching;
        Ok(Some(match part {
            KeyPart::None => return Ok(None),
            KeyPart::ClientIp => self.context.client.clone().into(),
            KeyPart::Header(name) => key::header(name),
            KeyPart::Query(name) => key::query(name),
            KeyPart::Cookie(name) => key::cookie(name),
            KeyPart::Jwt(claim) => {
                let problem = "a claim needs a `[jwt]` table that says how tokens are verified";
                self.context.jwt.as_ref().ok_or(problem)?.claim(claim)?
            }
            KeyPart::GrpcMethod => key::grpc_method(),
            KeyPart::Host => {
                key::from_fn(|request: &Parts| Match::host_of(request).map(|host| Text::of(&host)))
            }
            KeyPart::Route => key::from_fn(move |request: &Parts| {
                let own =
                    || matching.pattern_of(request.uri.path()).map(|pattern| pattern.as_str());
                key::endpoint_of(request).or_else(own).map(Text::of)
            }),
            KeyPart::Param(name) => param(matching, name.clone())?,
        }))
    }
}

/// The part of `key` whose values a list can name: its first choice. A later choice gains nothing
/// from a list, or with `jwt:sub | header:x-user` anyone could claim to be listed.
pub(crate) fn listable_part(key: &[KeyChoice]) -> Result<&KeyPart, String> {
    let first = match key {
        [] => None,
        [choice] => choice.0.first(),
        _ => return Err("values can be listed only for a key of one part".into()),
    };
    let is_text = |part: &&KeyPart| !matches!(part, KeyPart::ClientIp | KeyPart::None);
    first.filter(is_text).ok_or_else(|| ONLY_ADDRESSES.into())
}

/// Whether a listed value stands for clients' addresses, so that sending it as text gains nothing.
///
/// A single address is text only under a key that never is one, such as `host`.
pub(crate) fn is_network(value: &str, key: &[KeyChoice]) -> bool {
    let mut parts = key.iter().flat_map(|choice| &choice.0);
    let is_text_only = parts.clone().any(|part| *part != KeyPart::None)
        && parts.all(|part| *part != KeyPart::ClientIp);
    (value.contains('/') || !is_text_only) && key::parse_network(value).is_ok()
}

fn param(matching: Match, name: String) -> Result<Key, String> {
    let names = || matching.patterns().iter().flat_map(|pattern| pattern.names());
    if names().all(|known| known != name) {
        let meant =
            nearest(&name, names()).map(|meant| format!("; did you mean \"param:{meant}\"?"));
        return Err(format!("the rule's `path` has no `{{{name}}}`{}", meant.unwrap_or_default()));
    }
    Ok(key::from_fn(move |request: &Parts| {
        matching.agreed_param(request.uri.path(), &name).map(|value| Text::of(&value))
    }))
}
