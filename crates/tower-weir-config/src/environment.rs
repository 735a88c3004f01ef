//! `${NAME}` in strings.

use std::env::{self, VarError};
use std::ops::Range;

use toml::Spanned;
use toml::de::DeValue;

use crate::source::Value;

/// Expands every string under `value`, or gives the place and cause of the first that cannot be.
pub(crate) fn expand_all(value: &mut Value<'_>) -> Result<(), (Range<usize>, String)> {
    let span = value.span();
    match value.get_mut() {
        DeValue::String(text) if text.contains("${") => {
            *text = expand(text, |name| env::var(name)).map_err(|cause| (span, cause))?.into();
            Ok(())
        }
        DeValue::Array(values) => values.iter_mut().try_for_each(expand_all),
        DeValue::Table(table) => table.iter_mut().try_for_each(|(_, value)| expand_all(value)),
        _ => Ok(()),
    }
}

/// A copy in which the text at each of `paths` is a number, `true` or `false` if it spells one.
/// A path is the keys that lead from `value` to the text, through any lists.
pub(crate) fn unquote<'a>(value: &'a Value<'a>, paths: &[&[&str]]) -> Value<'a> {
    let bare = |text: &'a str| {
        let value = DeValue::parse(text.trim()).ok()?.into_inner();
        (value.is_integer() || value.is_float() || value.is_bool()).then_some(value)
    };
    let copy = match value.get_ref() {
        _ if paths.is_empty() => None,
        DeValue::String(text) if paths.iter().any(|path| path.is_empty()) => bare(text),
        DeValue::Array(items) => {
            Some(DeValue::Array(items.iter().map(|item| unquote(item, paths)).collect()))
        }
        DeValue::Table(table) => {
            let entries = table.iter().map(|(key, value)| {
                let inside = paths.iter().filter_map(|path| path.strip_prefix(&[&**key.get_ref()]));
                (key.clone(), unquote(value, &inside.collect::<Vec<_>>()))
            });
            Some(DeValue::Table(entries.collect()))
        }
        _ => None,
    };
    copy.map_or_else(|| value.clone(), |copy| Spanned::new(value.span(), copy))
}

fn expand(text: &str, read: impl Fn(&str) -> Result<String, VarError>) -> Result<String, String> {
    const ESCAPE: &str = "to keep a `${` as it is, write `$${`";
    let (mut expanded, mut rest) = (String::new(), text);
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
