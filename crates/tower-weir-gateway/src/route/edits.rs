//! Setting and removing headers.

use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderName};
use smallvec::SmallVec;
use tower_weir_config::{HeaderEdits, Located, PolicyError, SourceFile};

use crate::headers::is_same_to_cgi;

/// [`HeaderEdits`] that leave a message's framing alone.
#[derive(Debug)]
pub(crate) struct Edits(HeaderEdits);

impl Edits {
    /// `None` if there are none.
    pub(crate) fn new(
        edits: &Located<HeaderEdits>,
        source: &SourceFile,
    ) -> Result<Option<Self>, PolicyError> {
        let frames =
            |name| matches!(name, &CONNECTION | &CONTENT_LENGTH | &TRANSFER_ENCODING | &UPGRADE);
        if let Some((name, _)) = edits.set.iter().find(|(name, _)| frames(name)) {
            return Err(source.error_in(
                edits,
                "set",
                format!("the gateway works out `{name}` itself"),
            ));
        }
        Ok((**edits != HeaderEdits::default()).then(|| Self((**edits).clone())))
    }

    pub(crate) fn apply(&self, headers: &mut HeaderMap) {
        let HeaderEdits { set, remove } = &self.0;
        // Other spellings go too, or a client could send `X_User` past an edit of `X-User`.
        let edited = set.iter().map(|(name, _)| name).chain(remove.iter().map(|name| &name.0));
        let is_edited = |name: &&HeaderName| {
            edited.clone().any(|edited| is_same_to_cgi(name.as_str(), edited.as_str()))
        };
        let stale: SmallVec<[_; 4]> = headers.keys().filter(is_edited).cloned().collect();
        for name in stale {
            headers.remove(name);
        }
        for (name, value) in &**set {
            headers.insert(name, value.0.clone());
        }
    }
}
