//! `${NAME}` in strings.

use std::borrow::Cow;
use std::collections::HashMap;
use std::env::{self, VarError};

use toml::de::DeValue;

use crate::source::Value;

/// A string of the file in which variables were replaced.
pub(crate) struct Expansion {
    pub(crate) offset: usize,
    /// The keys that lead to it, joined by dots.
    pub(crate) path: String,
    pub(crate) text: String,
}

/// Replaces the variables in every string under `value`, or gives the offset and cause of the first
/// that fails. A string whose offset is in `unquoted` becomes the number or switch spelled there.
pub(crate) fn expand_all<'a>(
    value: &mut Value<'a>,
    path: &str,
    unquoted: &'a HashMap<usize, String>,
    expansions: &mut Vec<Expansion>,
) -> Result<(), (usize, String)> {
    let offset = value.span().start;
    match value.get_mut() {
        DeValue::String(text) if text.contains("${") => {
            let text = expand_text(text).map_err(|cause| (offset, cause))?.into_owned();
            let bare = unquoted.get(&offset).and_then(|text| bare_value(text));
            *value.get_mut() = bare.unwrap_or_else(|| DeValue::String(text.clone().into()));
            expansions.push(Expansion { offset, path: path.to_owned(), text });
            Ok(())
        }
        DeValue::Array(items) => {
            items.iter_mut().try_for_each(|item| expand_all(item, path, unquoted, expansions))
        }
        DeValue::Table(table) => table.iter_mut().try_for_each(|(key, value)| {
            expand_all(value, &format!("{path}.{}", key.get_ref()), unquoted, expansions)
        }),
        _ => Ok(()),
    }
}

/// Replaces the variables in one text.
pub(crate) fn expand_text(text: &str) -> Result<Cow<'_, str>, String> {
    if text.contains("${") {
        expand(text, |name| env::var(name)).map(Cow::Owned)
    } else {
        Ok(text.into())
    }
}

/// The number, `true` or `false` that `text` spells.
fn bare_value(text: &str) -> Option<DeValue<'_>> {
    let value = DeValue::parse(text.trim()).ok()?.into_inner();
    (value.is_integer() || value.is_float() || value.is_bool()).then_some(value)
}

/// `cause` with the value of each variable that `line` names put back as `${NAME}`, since secrets
/// are what variables mostly hold. A short value stays: it is no secret, and shows the mistake.
pub(crate) fn hide_values(mut cause: String, line: &str) -> String {
    const MIN_SECRET_LENGTH: usize = 8;
    for after in line.split("${").skip(1) {
        let name = after.split(['}', ':']).next().unwrap_or_default().trim();
        let Ok(value) = env::var(name) else { continue };
        if value.trim().len() >= MIN_SECRET_LENGTH {
            let placeholder = format!("${{{name}}}");
            let escaped = value.trim().escape_debug().to_string();
            cause = cause.replace(value.trim(), &placeholder).replace(&escaped, &placeholder);
        }
    }
    cause
}

fn expand(text: &str, read: impl Fn(&str) -> Result<String, VarError>) -> Result<String, String> {
    const ESCAPE: &str = "to keep a `${` as it is, write `$${`";
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            rest = after;
            continue;
        }
        let (inside, after) =
            after.split_once('}').ok_or_else(|| format!("a `${{` has no `}}`; {ESCAPE}"))?;
        let (name, default) = match inside.split_once(":-") {
            Some((name, default)) => (name.trim(), Some(default)),
            None => (inside.trim(), None),
        };
        if name.is_empty() || !name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_') {
            return Err(format!("{name:?} is not the name of an environment variable; {ESCAPE}"));
        }
        let value = match (read(name), default) {
            (Ok(value), Some(default)) if value.is_empty() => default.to_owned(),
            (Ok(value), _) => value,
            (Err(VarError::NotPresent), Some(default)) => default.to_owned(),
            (Err(VarError::NotPresent), None) => {
                return Err(format!("the environment variable `{name}` is not set"));
            }
            (Err(_), _) => return Err(format!("the environment variable `{name}` is not UTF-8")),
        };
        expanded.extend([before, &value]);
        rest = after;
    }
    Ok(expanded + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(text: &str) -> Result<String, String> {
        expand(text, |name| match name {
            "HOST" => Ok("db".into()),
            "NESTED" => Ok("\"${HOST}\"".into()),
            _ => Err(VarError::NotPresent),
        })
    }

    #[test]
    fn variables_defaults_and_escapes() {
        assert_eq!(expanded("redis://${HOST}:${PORT:-6379}/$0").unwrap(), "redis://db:6379/$0");
        assert_eq!(expanded("$${HOST} ${ HOST }").unwrap(), "${HOST} db");
    }

    #[test]
    fn a_value_is_not_expanded_again() {
        assert_eq!(expanded("${NESTED}").unwrap(), "\"${HOST}\"");
    }

    #[test]
    fn mistakes_name_their_cause() {
        assert!(expanded("${PORT}").unwrap_err().contains("`PORT` is not set"));
        assert!(expanded("${HOST").unwrap_err().contains("has no `}`"));
        assert!(expanded("${a.b}").unwrap_err().contains("`$${`"));
    }
}
