//! Setting and removing headers.

use http::HeaderMap;
use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING, UPGRADE};
use tower_weir_config::{HeaderEdits, Located, PolicyError, SourceFile};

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
        for name in &*self.0.remove {
            headers.remove(&name.0);
        }
        for (name, value) in &*self.0.set {
            headers.insert(name, value.0.clone());
        }
    }
}
