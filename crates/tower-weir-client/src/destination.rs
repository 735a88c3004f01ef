//! Telling the servers that a client calls apart.

use std::sync::Arc;

use http::uri::Scheme;
use tower_weir_core::key::{self, Key, KeyId};
use tower_weir_core::table::{KeyMap, KeyTable, Retain, Retention};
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
            key::write_text(service.filter(|_| is_grpc).unwrap_or_default().as_bytes(), hasher);
            return Some(());
        };
        let (host, port) = host_and_port(authority.as_str().as_bytes());
        if host.iter().any(u8::is_ascii_uppercase) {
            key::write_text(&host.to_ascii_lowercase(), hasher);
        } else {
            key::write_text(host, hasher);
        }
        let is_https = request.uri.scheme() == Some(&Scheme::HTTPS);
        key::write_text(port.unwrap_or(if is_https { b"443" } else { b"80" }), hasher);
        Some(())
    })
}

/// Splits `user@host:port`. `Authority`'s own methods search it four times, in each of three layers.
fn host_and_port(authority: &[u8]) -> (&[u8], Option<&[u8]>) {
    let rest = authority.rsplit(|&byte| byte == b'@').next().unwrap_or(authority);
    let digits = rest.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    match rest.split_at(rest.len() - digits) {
        ([host @ .., b':'], port) => (host, Some(port).filter(|port| !port.is_empty())),
        _ => (rest, None),
    }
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
    fn retention(&self, now: Nanos) -> Retention {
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

    /// The state of a destination, which `new` makes if there is none.
    ///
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

#[cfg(test)]
mod tests {
    use super::*;

    // Not the id: its hasher keeps texts apart by itself, and that of a shared limit does not.
    fn value(url: &str) -> key::KeyValue {
        destination().value(&http::Request::get(url).body(()).unwrap()).unwrap()
    }

    #[test]
    fn a_destination_is_a_host_and_a_port_however_they_are_spelled() {
        let destinations = [
            &["http://a.test", "http://A.test:80/x", "http://u:1@a.test", "http://a.test:/"][..],
            &["https://a.test", "http://a.test:443"],
            &["http://10.0.0.1", "http://10.0.0.1:80"],
            &["http://10.0.0.18"],
            &["http://10.0.0.1:880"],
            &["http://[::1]", "http://[::1]:80"],
            &["http://[::1]:81"],
        ];
        for (index, spellings) in destinations.iter().enumerate() {
            assert!(spellings.iter().all(|url| value(url) == value(spellings[0])), "{spellings:?}");
            assert!(
                destinations[..index].iter().all(|other| value(other[0]) != value(spellings[0]))
            );
        }
    }
}
