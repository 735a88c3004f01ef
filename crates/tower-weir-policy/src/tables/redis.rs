//! `[redis]`.

use tower_weir_config::{FilePath, Located, PolicyError, Redis, Secret, SourceFile};
use tower_weir_rate::shared::Sharing;
use tower_weir_redis::{RedisStore, RedisStoreBuilder};

/// A store, and the settings that tell whether a reload can keep it and its connections.
#[derive(Clone)]
pub(super) struct Store {
    settings: RedisStoreBuilder,
    store: RedisStore,
}

impl Store {
    pub(super) fn new(
        table: &Located<Redis>,
        source: &SourceFile,
        old: Option<&Self>,
    ) -> Result<Self, PolicyError> {
        let settings = settings(table, source)?;
        if let Some(old) = old.filter(|old| old.settings == settings) {
            return Ok(old.clone());
        }
        let store = settings.clone().build();
        let store =
            store.map_err(|error| source.error_in(table, error.setting(), error.problem()))?;
        Ok(Self { settings, store })
    }

    pub(super) fn sharing(&self) -> Result<Sharing, &'static str> {
        Ok(self.store.exact())
    }

    pub(super) fn start(&self) {
        self.store.start();
    }
}

impl PartialEq for Store {
    fn eq(&self, other: &Self) -> bool {
        self.settings == other.settings
    }
}

fn settings(table: &Located<Redis>, source: &SourceFile) -> Result<RedisStoreBuilder, PolicyError> {
    let Redis {
        url,
        sentinel,
        sentinel_username,
        sentinel_password,
        ca_certificates,
        client_certificate,
        client_key,
        prefix,
        timeout,
        max_pending,
        on_outage,
        instances,
    } = Redis::clone(table);
    let path = |path: &Option<FilePath>| path.as_ref().map(|path| source.resolve(path));
    let mut urls = url.iter().map(Secret::expose);
    let first = RedisStore::builder(urls.next().unwrap_or_default());
    let builder = given!(
        urls.fold(first, RedisStoreBuilder::url),
        sentinel: sentinel.as_ref(),
        sentinel_username: sentinel_username.as_ref(),
        sentinel_password: sentinel_password.as_ref().map(Secret::expose),
        ca_certificates_file: path(&ca_certificates),
        prefix: prefix.as_ref(),
        timeout: timeout.map(|timeout| timeout.0),
        max_pending,
        on_outage: on_outage.map(|word| word.0),
        instances: instances.map(u64::from),
    );
    match (path(&client_certificate), path(&client_key)) {
        (Some(chain), Some(key)) => Ok(builder.client_certificate_files(chain, key)),
        (None, None) => Ok(builder),
        (Some(_), None) => {
            Err(source.error_in(table, "client_certificate", "it needs `client_key`"))
        }
        (None, Some(_)) => {
            Err(source.error_in(table, "client_key", "it needs `client_certificate`"))
        }
    }
}
