//! Telling the servers that a client calls apart.

use std::sync::Arc;

use http::uri::Scheme;
use tower_weir_core::key::{self, Key, KeyId};
use tower_weir_core::table::{KeyMap, KeyTable, Retain};
use tower_weir_core::{BuildError, Nanos, Refusal, RequestHead};

/// The most servers, or keys, whose state a layer holds.
pub(crate) const MAX_DESTINATIONS: usize = 65_536;

/// The server that a request is for: its host and port. It is the default key of a client's layers.
///
/// A request to a tonic `Channel` names no host, so there it is the gRPC service, such as
/// `shop.Stock`.
///
/// ```
/// # use tower_weir_client::{ClientLayer, destination};
/// # use tower_weir_core::key;
/// // Each API key has its own quota at each server.
/// ClientLayer::builder().key(destination().and(key::header("authorization"))).build()?;
/// # Ok::<(), tower_weir_core::BuildError>(())
/// ```
pub fn destination() -> Key {
    key::from_head(|request, hasher| {
        let Some(authority) = request.uri.authority() else {
            let service = request.uri.path().rsplit_once('/').map(|(service, _)| service);
            let is_grpc = tower_weir_core::grpc::flavor(request.headers).is_some();
            hasher.write(service.filter(|_| is_grpc).unwrap_or_default().as_bytes());
            return Some(());
        };
        let host = authority.host();
        if host.bytes().any(|byte| byte.is_ascii_uppercase()) {
            hasher.write(host.to_ascii_lowercase().as_bytes());
        } else {
            hasher.write(host.as_bytes());
        }
        let default_port = if request.uri.scheme() == Some(&Scheme::HTTPS) { 443 } else { 80 };
        hasher.write_u16(authority.port_u16().unwrap_or(default_port));
        Some(())
    })
}

/// A layer's state for each destination. One that a call still holds is never dropped.
pub(crate) struct Destinations<T> {
    key: Key,
    table: KeyTable<KeyMap<Held<T>>>,
}

struct Held<T>(Arc<T>);

/// State that can say when it holds nothing worth keeping.
pub(crate) trait Idle {
    fn is_idle(&self, now: Nanos) -> bool;
}

impl<T: Idle> Retain for Held<T> {
    fn retention(&self, now: Nanos) -> tower_weir_core::table::Retention {
        use tower_weir_core::table::Retention;
        match Arc::strong_count(&self.0) {
            1 if self.0.is_idle(now) => Retention::Idle,
            1 => Retention::Evictable,
            _ => Retention::Pinned,
        }
    }
}

impl<T: Idle> Destinations<T> {
    pub(crate) fn new(key: Option<Key>) -> Result<Self, BuildError> {
        let key = key.unwrap_or_else(destination);
        key.check()?;
        Ok(Self { key, table: KeyTable::new(MAX_DESTINATIONS, KeyMap::new) })
    }

    /// The state of a request's destination, which `new` makes if there is none.
    pub(crate) fn of(
        &self,
        request: &RequestHead<'_>,
        now: Nanos,
        new: impl FnOnce() -> T,
    ) -> Result<Arc<T>, Refusal> {
        Ok(self.get_or_add(self.key.id(request)?, now, new))
    }

    /// If the table is full of destinations in use, the new state serves one call and is not kept.
    pub(crate) fn get_or_add(&self, id: KeyId, now: Nanos, new: impl FnOnce() -> T) -> Arc<T> {
        self.table.with(id, now, |shard| {
            if let Some(Held(state)) = shard.touch(id) {
                return state.clone();
            }
            let state = Arc::new(new());
            shard.insert(id, Held(state.clone()), |held| held.retention(now));
            state
        })
    }

    pub(crate) fn id(&self, request: &RequestHead<'_>) -> Result<KeyId, Refusal> {
        self.key.id(request)
    }

    pub(crate) fn for_each(&self, mut visit: impl FnMut(&Arc<T>)) {
        self.table.for_each(|shard| shard.values().for_each(|held| visit(&held.0)));
    }

    pub(crate) fn len(&self) -> usize {
        self.table.keys()
    }
}

impl<T> std::fmt::Debug for Destinations<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.table.fmt(f)
    }
}
