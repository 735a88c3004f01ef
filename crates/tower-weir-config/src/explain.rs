//! Putting mistakes in the words of someone who writes TOML.

/// The known word that `word` is most likely a misspelling of.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.chars().take(64).collect::<String>().to_lowercase();
    let likeness = |candidate: &str| {
        let candidate = candidate.to_lowercase();
        let by_edits = strsim::normalized_damerau_levenshtein(&word, &candidate);
        let shares_a_part = word.len().min(candidate.len()) >= 3
            && (word.contains(&candidate) || candidate.contains(&word));
        if shares_a_part { 0.6 + by_edits * 0.4 } else { by_edits }
    };
    let scored = known.into_iter().map(|candidate| (likeness(candidate), candidate));
    let best = scored.reduce(|best, next| if next.0 > best.0 { next } else { best })?;
    (best.0 >= 0.6).then_some(best.1)
}

/// Says that `word` is not one of the `known` keys or values, and which was probably meant.
pub(crate) fn unknown(what: &str, word: &str, known: &[&str]) -> String {
    let word = word.escape_debug().to_string();
    match nearest(&word, known.iter().copied()) {
        Some(meant) => format!("unknown {what} `{word}`; did you mean `{meant}`?"),
        None => format!("unknown {what} `{word}`; expected one of `{}`", known.join("`, `")),
    }
}

/// Rewords a message of serde's about the value of `key`.
pub(crate) fn reword(message: &str, key: Option<&str>) -> String {
    if let Some(reworded) = unknown_name(message) {
        return reworded;
    }
    if let Some(missing) = message.strip_prefix("missing field ") {
        return format!("this table needs the key {missing}");
    }
    let Some(key) = key else { return message.to_owned() };
    let mismatch =
        message.strip_prefix("invalid type: ").or(message.strip_prefix("invalid value: "));
    match mismatch.and_then(|mismatch| mismatch.rsplit_once(", expected ")) {
        Some(("map", "a sequence")) => format!("`{key}` is a list of tables: write `[[{key}]]`"),
        // serde reads a list as a table's values in order, so it is the first that does not fit.
        Some(("map", _)) if crate::file::SINGLE_TABLES.contains(&key) => {
            format!("there is only one such table: write `[{key}]`")
        }
        Some((found, wanted)) => {
            format!("`{key}` takes {}, not {}", wanted_in_toml(wanted), found_in_toml(found))
        }
        None => format!("invalid `{key}`: {message}"),
    }
}

fn unknown_name(message: &str) -> Option<String> {
    let (what, rest) = match message.strip_prefix("unknown field `") {
        Some(rest) => ("key", rest),
        None => ("value", message.strip_prefix("unknown variant `")?),
    };
    let (word, expected) = rest.rsplit_once("`, expected ")?;
    let known: Vec<_> = expected.split('`').skip(1).step_by(2).collect();
    Some(if crate::file::BARE_KEYS.contains(&word) {
        format!("`{word}` belongs at the top of the file, above the first table")
    } else {
        unknown(what, word, &known)
    })
}

fn wanted_in_toml(wanted: &str) -> &str {
    match wanted {
        "u8" => "a whole number from 0 to 255",
        "u16" => "a whole number from 0 to 65535",
        "u32" => "a whole number from 0 to 4294967295",
        "u64" | "usize" => "a whole number, 0 or more",
        "f64" => "a number",
        "a boolean" => "`true` or `false`",
        "a sequence" => "a list",
        "a map" => "a table",
        nonzero if nonzero.starts_with("a nonzero u") => "a whole number, 1 or more",
        other => other,
    }
}

fn found_in_toml(found: &str) -> &str {
    match found {
        "map" => "a table",
        "sequence" => "a list",
        // Not quoted, as it may be a secret.
        text if text.starts_with("string ") => "text in quotes",
        other => other.find('`').map_or(other, |value| &other[value..]),
    }
}
