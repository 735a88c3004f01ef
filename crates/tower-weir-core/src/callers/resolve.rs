//! Finding the key that an operator has typed.

use super::{Callers, Fingerprint};
use crate::key::{Key, KeyRecord};

/// Why an operator's text stands for no key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResolveError {
    /// It is the fingerprint of a key that is in none of the rule's lists.
    UnknownFingerprint,
    /// The rule's key can have no such value.
    NotAValue,
    /// The key is of the app's own type, and no listed key has a type that the text could be read as.
    UnknownType,
}

impl Callers<'_> {
    /// The value that an operator means by `text`: a fingerprint, or the value itself.
    ///
    /// A fingerprint is known only while its key is in one of the rule's lists.
    pub fn resolve(self, key: &Key, text: &str) -> Result<KeyRecord, ResolveError> {
        let rankings = [self.refused_most(usize::MAX), self.busiest(usize::MAX)];
        let counted = rankings.into_iter().flat_map(|it| it.top).map(|(key, _)| key);
        let mut known: Vec<_> = self.blocks().into_iter().filter_map(|it| it.key).collect();
        known.extend(counted);
        if let Some(wanted) = Fingerprint::parse(text) {
            let found = known.into_iter().find(|key| self.fingerprint(key) == wanted);
            return found.ok_or(ResolveError::UnknownFingerprint);
        }
        let readings = key.readings(text);
        let is_likeliest = |key: &&KeyRecord| key.is_address() || known.contains(key);
        // A value whose type is the app's own can be found only by how it is shown.
        let by_text = || known.iter().find(|key| key.to_text() == text);
        if let Some(listed) = readings.iter().find(is_likeliest).or_else(by_text) {
            return Ok(listed.clone());
        }
        let first = readings.first().ok_or(ResolveError::NotAValue)?;
        known.retain(|key| !key.is_missing());
        if !key.has_custom_part() || (known.is_empty() && readings.len() == 1) {
            return Ok(first.clone());
        }
        // `7` and `"7"` are different keys, and only other callers' keys tell which the app uses.
        let is_of_known_type = |reading: &KeyRecord| known.iter().any(|it| it.has_type_of(reading));
        readings.into_iter().find(is_of_known_type).ok_or(ResolveError::UnknownType)
    }
}
