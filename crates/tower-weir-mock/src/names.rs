//! Names of fields and parameters, compared whatever their case and punctuation.

fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|c| c.is_alphanumeric()).map(|c| c.to_ascii_lowercase())
}

/// `petid`, for `petId`, `pet_id` and `Pet-ID`.
pub(crate) fn normalized(name: &str) -> String {
    letters(name).collect()
}

/// Whether two names differ only as `pet_id` and `petId` do.
pub(crate) fn same_name(a: &str, b: &str) -> bool {
    letters(a).eq(letters(b))
}

/// Whether the name is a spelling of one of these.
pub(crate) fn is_one_of(name: &str, names: &[&str]) -> bool {
    names.iter().any(|other| same_name(name, other))
}
