//! `[redis]` in a build without Redis, where it is a mistake only once a rule needs it.

use tower_weir_config::{Located, PolicyError, Redis, SourceFile};
use tower_weir_rate::shared::Sharing;

#[derive(PartialEq)]
pub(super) struct Store;

impl Store {
    pub(super) fn new(
        _: &Located<Redis>,
        _: &SourceFile,
        _: Option<&Self>,
    ) -> Result<Self, PolicyError> {
        Ok(Self)
    }

    pub(super) fn sharing(&self) -> Result<Sharing, &'static str> {
        Err("this program was built without Redis: turn on tower-weir's `redis` feature")
    }

    pub(super) fn start(&self) {}
}

#[cfg(test)]
mod tests {
    use crate::PolicyLayer;

    #[test]
    fn a_shared_rule_names_the_feature_that_it_needs() {
        let unshared = "[redis]\nurl = 'redis://db'\n[[rate_limit]]\nrate = '1/s'\n";
        unshared.parse::<PolicyLayer>().unwrap();
        let error = format!("{unshared}shared = 'exact'").parse::<PolicyLayer>().unwrap_err();
        assert_eq!(error.line(), Some(5));
        assert!(error.cause().contains("`redis` feature"), "{error}");
    }
}
