//! `key`, `tenant`, and lists of their values.

use std::hash::{Hash, Hasher};

use http::request::Parts;
use smallvec::SmallVec;
use tower_weir_config::{KeyChoice, KeyPart, Match, PolicyError, RuleTable, Secret, nearest};
use tower_weir_core::key::{self, AllowList, Key};

use super::Site;

const MAX_PARTS: usize = 16;

/// Hashes as a `str` does, and seldom allocates.
struct Text(SmallVec<[u8; 64]>);

impl Text {
    fn of(text: &str) -> Self {
        Self(text.as_bytes().into())
    }
}

impl Hash for Text {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write(&self.0);
        hasher.write_u8(0xff);
    }
}

impl<T: RuleTable> Site<'_, T> {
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
        Ok(keys
            .map_err(|problem| self.error(setting, problem))?
            .into_iter()
            .flatten()
            .reduce(Key::and))
    }

    /// The callers for which the key, or its first choice, has one of these values.
    pub(super) fn listed(&self, key: &[KeyChoice], values: &[Secret]) -> Result<AllowList, String> {
        let values = values.iter().map(Secret::expose);
        let first = match key {
            [] => None,
            [choice] => choice.0.first().filter(|part| **part != KeyPart::ClientIp),
            _ => return Err("values can be listed only for a key of one part".into()),
        };
        if let Some(key) = first.map(|part| self.part(part)).transpose()?.flatten() {
            return Ok(key.one_of(values));
        }
        let list = self.context.client.clone().within(values);
        // The value stays out of the message, as it may be an API key under the wrong rule.
        let problem = "the rule has no key but the client's address, so list addresses or networks";
        list.check().map(|()| list).map_err(|_| problem.into())
    }

    fn part(&self, part: &KeyPart) -> Result<Option<Key>, String> {
        let matching = self.table.basics().matching;
        Ok(Some(match part {
            KeyPart::None => return Ok(None),
            KeyPart::ClientIp => self.context.client.clone().into(),
            KeyPart::Header(name) => key::header(name),
            KeyPart::Query(name) => key::query(name),
            KeyPart::Cookie(name) => key::cookie(name),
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
