//! Keys: what tells one caller's allowance from another's. Only a seeded hash of one is kept.

mod allow;
mod client_ip;
mod forwarded;
mod id;
mod networks;
mod pairs;
mod values;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use http::HeaderName;
use http::request::Parts;

pub use self::allow::AllowList;
pub use self::client_ip::{ClientIp, PeerAddr, client_ip, group_of, peer_ip};
pub use self::id::KeyId;
pub use self::networks::parse_network;
pub use self::values::{RouteName, endpoint_of};
use crate::{BuildError, Reason, Refusal, RequestHead};

/// How a layer finds a request's key. A closure `Fn(&Parts) -> Option<impl Hash>` converts to one.
#[derive(Clone)]
pub struct Key(Source);

type Custom = Arc<dyn Fn(&RequestHead<'_>, &mut dyn Hasher) -> Option<()> + Send + Sync>;

#[derive(Clone)]
enum Source {
    ClientIp(ClientIp),
    Header(HeaderName),
    Cookie(Box<str>),
    Query(Box<str>),
    Text(for<'a> fn(&RequestHead<'a>) -> Option<&'a str>),
    Custom(Custom),
    Both(Box<[Key; 2]>),
    Either(Box<[Key; 2]>),
    Invalid(BuildError),
}

/// The value of a request header.
pub fn header(name: impl AsRef<str>) -> Key {
    Key(header_name("key", name.as_ref()).map_or_else(Source::Invalid, Source::Header))
}

/// The value of a cookie, percent-decoded.
pub fn cookie(name: impl AsRef<str>) -> Key {
    Key(Source::Cookie(name.as_ref().into()))
}

/// The value of a query parameter, decoded.
pub fn query(name: impl AsRef<str>) -> Key {
    Key(Source::Query(name.as_ref().into()))
}

/// The axum route that matched, such as `/users/{id}`, or the method of a gRPC call.
///
/// axum knows the route only inside the router: in `Router::layer` or `route_layer`.
pub fn route() -> Key {
    Key(Source::Text(|request| endpoint_of(request)))
}

/// The method of a gRPC call, such as `/shop.Stock/Reserve`.
pub fn grpc_method() -> Key {
    Key(Source::Text(values::grpc_method))
}

/// A request extension, such as the user that an earlier layer signed in.
pub fn extension<T: Hash + Send + Sync + 'static>() -> Key {
    custom(|request, hasher| request.extensions.get::<T>().map(|value| feed(value, hasher)))
}

/// Whatever the closure gives. If it returns a reference into the request, use [`from_ref`].
pub fn from_fn<K: Hash>(key: impl Fn(&Parts) -> Option<K> + Send + Sync + 'static) -> Key {
    custom(move |request, hasher| key(&request.parts()).map(|value| feed(&value, hasher)))
}

/// Whatever the closure borrows from the request.
///
/// ```
/// # use tower_weir_core::key;
/// let token = key::from_ref(|request| {
///     request.headers.get("authorization")?.to_str().ok()?.strip_prefix("Bearer ")
/// });
/// ```
pub fn from_ref<K: Hash + ?Sized>(
    key: impl Fn(&Parts) -> Option<&K> + Send + Sync + 'static,
) -> Key {
    custom(move |request, hasher| key(&request.parts()).map(|value| feed(&value, hasher)))
}

fn custom(
    write: impl Fn(&RequestHead<'_>, &mut dyn Hasher) -> Option<()> + Send + Sync + 'static,
) -> Key {
    Key(Source::Custom(Arc::new(write)))
}

fn feed(value: &impl Hash, mut hasher: &mut dyn Hasher) {
    value.hash(&mut hasher);
}

fn header_name(setting: &'static str, name: &str) -> Result<HeaderName, BuildError> {
    let problem = |_| BuildError::new(setting, format!("{name:?} is not a header name"));
    name.trim().parse().map_err(problem)
}

/// Marks a value as the second choice of an [`or`](Key::or) key, to peek at it or reset it.
///
/// The two choices never share a count, so that no one can spend a signed-in user's allowance by
/// sending that user's name in a header.
#[derive(Clone, Copy, Debug)]
pub struct Otherwise<T>(pub T);

impl<T: Hash> Hash for Otherwise<T> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(0x6f74_6865_7277_6973);
        self.0.hash(hasher);
    }
}

impl Key {
    /// One allowance for each pair of values. To peek at one, give a tuple.
    #[must_use]
    pub fn and(self, other: impl Into<Key>) -> Self {
        Self(Source::Both(Box::new([self, other.into()])))
    }

    /// This key, or `other` for requests that lack it.
    #[must_use]
    pub fn or(self, other: impl Into<Key>) -> Self {
        Self(Source::Either(Box::new([self, other.into()])))
    }

    /// Reports a bad header name or network anywhere in the key.
    pub fn check(&self) -> Result<(), BuildError> {
        match &self.0 {
            Source::Invalid(error) => Err(error.clone()),
            Source::ClientIp(client) => client.check(),
            Source::Both(pair) | Source::Either(pair) => pair.iter().try_for_each(Self::check),
            _ => Ok(()),
        }
    }

    /// The hash of this request's key. It fails only for want of a peer address.
    #[inline]
    pub fn id<'a>(&self, request: impl Into<RequestHead<'a>>) -> Result<KeyId, Refusal> {
        let request = &request.into();
        // The usual key is spelled out here, where its hasher stays in registers.
        if let Source::ClientIp(client) = &self.0 {
            return client
                .group(request)
                .map(|group| KeyId::of(&group))
                .ok_or_else(no_peer_address);
        }
        self.id_by_writing(request).ok_or_else(no_peer_address)
    }

    fn id_by_writing(&self, request: &RequestHead<'_>) -> Option<KeyId> {
        let mut hasher = KeyId::hasher();
        self.write(request, &mut hasher).ok()?;
        Some(KeyId::from_hasher(&hasher))
    }

    /// Feeds the key's value to `hasher`, as `Hash` would, and says whether the request has it.
    pub fn write<'a, H: Hasher + Clone>(
        &self,
        request: impl Into<RequestHead<'a>>,
        hasher: &mut H,
    ) -> Result<bool, Refusal> {
        let request = &request.into();
        let found = match &self.0 {
            Source::ClientIp(client) => {
                client.group(request).ok_or_else(no_peer_address)?.hash(hasher);
                Some(())
            }
            Source::Header(name) => {
                values::header(request, name).map(|text| write_text(text, hasher))
            }
            Source::Cookie(name) => pairs::cookie(request, name).map(|value| value.write(hasher)),
            Source::Query(name) => pairs::query(request, name).map(|value| value.write(hasher)),
            Source::Text(find) => find(request).map(|text| write_text(text.as_bytes(), hasher)),
            Source::Custom(write) => write(request, hasher),
            Source::Both(pair) => {
                return Ok(pair[0].write(request, hasher)? & pair[1].write(request, hasher)?);
            }
            Source::Either(pair) => {
                let untouched = hasher.clone();
                if let Ok(true) = pair[0].write(request, hasher) {
                    return Ok(true);
                }
                *hasher = untouched;
                Otherwise(()).hash(hasher);
                return pair[1].write(request, hasher);
            }
            Source::Invalid(_) => None,
        };
        if found.is_none() {
            hasher.write_u64(0x6d69_7373_696e_6721);
        }
        Ok(found.is_some())
    }
}

/// Hashes bytes as a `str` hashes itself, so that the same text given as a `&str` finds the key.
fn write_text(text: &[u8], hasher: &mut impl Hasher) {
    hasher.write(text);
    hasher.write_u8(0xff);
}

#[inline]
fn no_peer_address() -> Refusal {
    Refusal::without_retry(Reason::NoPeerAddress)
}

impl From<ClientIp> for Key {
    fn from(client: ClientIp) -> Self {
        Self(Source::ClientIp(client))
    }
}

impl<F, K> From<F> for Key
where
    F: Fn(&Parts) -> Option<K> + Send + Sync + 'static,
    K: Hash,
{
    fn from(key: F) -> Self {
        from_fn(key)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Key").finish_non_exhaustive()
    }
}
