//! `[jwt]`.

use tower_weir_config::{JwksLocation, JwtTable, Located, PolicyError, SourceFile};
use tower_weir_core::key::Key;
use tower_weir_jwt::{Jwt, JwtBuilder};

/// A verifier, and the table that tells whether a reload can keep it, with its keys and its cache.
#[derive(Clone)]
pub(super) struct Verifier {
    table: JwtTable,
    jwt: Jwt,
}

impl Verifier {
    pub(super) fn new(
        table: &Located<JwtTable>,
        source: &SourceFile,
        old: Option<&Self>,
    ) -> Result<Self, PolicyError> {
        if let Some(old) = old.filter(|old| old.table == **table) {
            return Ok(old.clone());
        }
        let JwtTable { secret, public_key, jwks, issuer, audience, max_tokens } = &**table;
        let builder = match (secret, public_key, jwks) {
            (Some(secret), None, None) => Jwt::secret(secret.expose()),
            (None, Some(path), None) => Jwt::public_key_file(source.resolve(path)),
            (None, None, Some(JwksLocation::File(path))) => Jwt::jwks_file(source.resolve(path)),
            (None, None, Some(JwksLocation::Url(url))) => Jwt::jwks_url(url.expose()),
            _ => {
                let cause = "`[jwt]` needs exactly one of `secret`, `public_key` and `jwks`";
                return Err(source.error(table, cause));
            }
        };
        let builder = issuer.iter().fold(builder, JwtBuilder::issuer);
        let builder = audience.iter().fold(builder, JwtBuilder::audience);
        let jwt = given!(builder, max_tokens: *max_tokens).prepare();
        let jwt = jwt.map_err(|error| source.error_in(table, error.setting(), error.problem()))?;
        Ok(Self { table: JwtTable::clone(table), jwt })
    }

    pub(super) fn claim(&self, name: &str) -> Result<Key, &'static str> {
        Ok(self.jwt.claim(name))
    }

    pub(super) fn start(&self) {
        self.jwt.start();
    }
}

impl PartialEq for Verifier {
    fn eq(&self, other: &Self) -> bool {
        self.table == other.table
    }
}
