//! Rewords serde's errors for someone who writes TOML, and suggests spellings.

use crate::file::TOP_LEVEL_KEYS;
use crate::redact;

/// The known word that `word` is probably a misspelling or an abbreviation of, if there is just one.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = parts(word);
    let known: Vec<_> = known.into_iter().map(|name| (name, parts(name))).collect();
    let only = |is_close: fn(&[String], &[String]) -> bool| {
        let mut close = known.iter().filter(|(_, name)| is_close(&word, name));
        close.next().filter(|_| close.next().is_none()).map(|&(name, _)| name)
    };
    only(|word, name| word.concat() == name.concat())
        .or_else(|| only(is_misspelling))
        .or_else(|| only(is_abbreviation))
}

/// `Max-Keys` as `max` and `keys`.
fn parts(word: &str) -> Vec<String> {
    const MAX_COMPARED_LENGTH: usize = 64;
    let word: String = word.chars().take(MAX_COMPARED_LENGTH).collect();
    word.to_lowercase().split(['_', '-', ' ', ':']).map(str::to_owned).collect()
}

/// One typing error (by optimal string alignment distance), or two within a long part.
fn is_misspelling(word: &[String], name: &[String]) -> bool {
    const LONG_PART: usize = 8;
    let is_close = |typed: &String, meant: &String| {
        strsim::osa_distance(typed, meant) <= 1 + usize::from(meant.len() >= LONG_PART)
    };
    is_close(&word.concat(), &name.concat()) && word.len() != name.len()
        || word.len() == name.len() && word.iter().zip(name).all(|(a, b)| is_close(a, b))
}

/// Each part starts a part of the name, as with `breaker` for `circuit_breaker`, or `algo`.
fn is_abbreviation(word: &[String], name: &[String]) -> bool {
    word.iter().all(|part| part.len() >= 3 && name.iter().any(|whole| whole.starts_with(part)))
}

/// Says that `word` is not one of the `known` keys or values, and which was probably meant.
pub fn unknown(what: &str, word: &str, known: &[&str]) -> String {
    let expected = known.join("`, `");
    match nearest(word, known.iter().copied()) {
        Some(meant) => format!("unknown {what} `{word}`; did you mean `{meant}`?"),
        None if word.split(':').all(redact::is_name) => {
            format!("unknown {what} `{word}`; expected one of `{expected}`")
        }
        // It may be a secret in the wrong place.
        None => format!("unknown {what}; expected one of `{expected}`"),
    }
}

/// Rewords serde's `message` about a value. `path` is the keys that lead to the value, and
/// `written` is its text, which for a table is the header.
pub(crate) fn reword(message: &str, path: &[&str], written: &str) -> String {
    if let Some(reworded) = unknown_name(message) {
        return reworded;
    }
    if let Some(missing) = message.strip_prefix("missing field ") {
        return format!("this table needs the key {missing}");
    }
    let Some(key) = path.last() else { return message.to_owned() };
    let table = path.join(".");
    let is_repeated_header = written.starts_with("[[") && written.contains(key);
    let mismatch =
        message.strip_prefix("invalid type: ").or(message.strip_prefix("invalid value: "));
    match mismatch.and_then(|mismatch| mismatch.rsplit_once(", expected ")) {
        Some(("map", "a sequence")) => format!("`{key}` is a list of tables: write `[[{table}]]`"),
        Some(("sequence", "a table")) if is_repeated_header => {
            format!("there is only one such table: write `[{table}]`")
        }
        Some((found, wanted)) => {
            format!("`{key}` takes {}, not {}", wanted_in_toml(wanted), found_in_toml(found))
        }
        None => format!("invalid `{key}`: {message}"),
    }
}

fn unknown_name(message: &str) -> Option<String> {
    let (word, expected) = message.strip_prefix("unknown field `")?.rsplit_once("`, expected ")?;
    let known: Vec<_> = expected.split('`').skip(1).step_by(2).collect();
    Some(if TOP_LEVEL_KEYS.contains(&word) {
        format!("`{word}` belongs at the top of the file, above the first table")
    } else {
        unknown("key", word, &known)
    })
}

fn wanted_in_toml(wanted: &str) -> String {
    let (least, integer) = wanted.strip_prefix("a nonzero ").map_or((0, wanted), |rest| (1, rest));
    let up_to = |most: u32| format!("a whole number from {least} to {most}");
    match integer {
        "u8" => up_to(u8::MAX.into()),
        "u16" => up_to(u16::MAX.into()),
        "u32" => up_to(u32::MAX),
        "u64" | "usize" => format!("a whole number, {least} or more"),
        "f64" => "a number".into(),
        "a boolean" => "`true` or `false`".into(),
        "a string" => "text in quotes".into(),
        "a sequence" => "a list".into(),
        "a map" => "a table".into(),
        _ => wanted.into(),
    }
}

fn found_in_toml(found: &str) -> &str {
    match found {
        "map" => "a table",
        "sequence" => "a list",
        // The text is left out, as it may be a secret.
        text if text.starts_with("string ") => "text in quotes",
        // serde writes "integer `5`", and adds " as u128" to a very large one.
        other if other.ends_with("128") => "a number this large",
        other => other.find('`').map_or(other, |value| &other[value..]),
    }
}

#[cfg(test)]
mod tests {
    use super::nearest;

    #[test]
    fn only_a_likely_misspelling_gets_a_hint() {
        let known = "burst delay max max_keys max_header_size idle_timeout head_timeout \
                     algorithm circuit_breaker max_connections key rate";
        let hint = |word| nearest(word, known.split(' '));
        for (typed, meant) in [
            ("brust", "burst"),
            ("maxKeys", "max_keys"),
            ("max-key", "max_keys"),
            ("algoritmn", "algorithm"),
            ("algo", "algorithm"),
            ("breaker", "circuit_breaker"),
            ("Rates", "rate"),
        ] {
            assert_eq!(hint(typed), Some(meant), "{typed}");
        }
        let other_words =
            ["deny", "max_body_size", "timeout", "send_timeout", "min_connections", "api_key", ""];
        for typed in other_words {
            assert_eq!(hint(typed), None, "{typed}");
        }
    }
}
