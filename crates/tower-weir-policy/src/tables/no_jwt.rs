//! `[jwt]` in a build without the feature, where it is a mistake only once a key needs it.

use tower_weir_config::{JwtTable, Located, PolicyError, SourceFile};
use tower_weir_core::key::Key;

#[derive(PartialEq)]
pub(super) struct Verifier;

impl Verifier {
    pub(super) fn new(
        _: &Located<JwtTable>,
        _: &SourceFile,
        _: Option<&Self>,
    ) -> Result<Self, PolicyError> {
        Ok(Self)
    }

    pub(super) fn claim(&self, _: &str) -> Result<Key, &'static str> {
        Err("this program was built without JWT: turn on tower-weir's `jwt` feature")
    }

    pub(super) fn start(&self) {}
}
