//! Keys: what tells one caller's allowance from another's.

mod address;
mod allow;
mod client_ip;
mod extract;
mod forwarded;
mod id;
mod networks;
mod pairs;
mod record;
mod value;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use http::HeaderName;
use http::request::Parts;

pub use self::allow::AllowList;
pub use self::client_ip::{ClientIp, PeerAddr, client_ip, group_of, peer_ip};
pub use self::extract::{MatchedRoute, RouteName, endpoint_of, matched_route};
pub use self::id::KeyId;
pub use self::networks::parse_network;
pub use self::record::KeyRecord;
pub use self::value::KeyValue;
use self::value::Recorder;
use crate::{BuildError, Reason, Refusal, RequestHead};

// Markers that go into a key's hash. Keys in Redis are named by that hash, so they must not change.
const END_OF_TEXT: u8 = 0xff;
const MISSING: u64 = u64::from_be_bytes(*b"missing!");
const OTHERWISE: u64 = u64::from_be_bytes(*b"otherwis");
const PREFLIGHT: u64 = u64::from_be_bytes(*b"preflite");

/// How a layer finds a request's key. A closure `Fn(&Parts) -> Option<impl Hash>` converts to one.
///
/// ```
/// # use tower_weir_core::key;
/// #[derive(Clone, Hash)]
/// struct UserId(u64);
///
/// let caller = key::extension::<UserId>().or(key::client_ip());
/// let caller_on_each_route = caller.and(key::route());
/// ```
#[derive(Clone)]
pub struct Key(Extractor);

type Custom = Arc<dyn Fn(&RequestHead<'_>, &mut dyn Hasher) -> Option<()> + Send + Sync>;

#[derive(Clone)]
enum Extractor {
    ClientIp(ClientIp),
    Header(HeaderName),
    Cookie(Box<str>),
    Query(Box<str>),
    Text(for<'a> fn(&RequestHead<'a>) -> Option<&'a str>),
    Custom(Custom),
    Both(Box<[Key; 2]>),
    Either(Box<[Key; 2]>),
    WithClient(Box<(Key, ClientIp)>),
    Invalid(BuildError),
}

/// The value of a request header.
pub fn header(name: impl AsRef<str>) -> Key {
    Key(header_name("key", name.as_ref()).map_or_else(Extractor::Invalid, Extractor::Header))
}

/// The value of a cookie, percent-decoded.
pub fn cookie(name: impl AsRef<str>) -> Key {
    Key(Extractor::Cookie(name.as_ref().into()))
}

/// The value of a query parameter, decoded.
pub fn query(name: impl AsRef<str>) -> Key {
    Key(Extractor::Query(name.as_ref().into()))
}

/// The axum route that matched, such as `/users/{id}`, or the method of a gRPC call.
///
/// axum knows the route only inside the router: in `Router::layer` or `route_layer`.
pub fn route() -> Key {
    Key(Extractor::Text(|request| endpoint_of(request)))
}

/// The method of a gRPC call, such as `/shop.Stock/Reserve`.
pub fn grpc_method() -> Key {
    Key(Extractor::Text(extract::grpc_method))
}

/// A request extension, such as the user that an earlier layer signed in.
pub fn extension<T: Hash + Send + Sync + 'static>() -> Key {
    from_head(|request, hasher| request.extensions.get::<T>().map(|value| feed(value, hasher)))
}

/// Whatever the closure gives. If it returns a reference into the request, use [`from_ref`].
pub fn from_fn<K: Hash>(key: impl Fn(&Parts) -> Option<K> + Send + Sync + 'static) -> Key {
    from_head(move |request, hasher| key(&request.parts()).map(|value| feed(&value, hasher)))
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
    from_head(move |request, hasher| key(&request.parts()).map(|value| feed(&value, hasher)))
}

/// Whatever the closure feeds to the hasher. It reads the head in place, which is a little faster.
#[doc(hidden)]
pub fn from_head(
    write: impl Fn(&RequestHead<'_>, &mut dyn Hasher) -> Option<()> + Send + Sync + 'static,
) -> Key {
    Key(Extractor::Custom(Arc::new(write)))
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
        hasher.write_u64(OTHERWISE);
        self.0.hash(hasher);
    }
}

impl Key {
    /// One allowance for each pair of values. To peek at one, give a tuple.
    #[must_use]
    pub fn and(self, other: impl Into<Key>) -> Self {
        Self(Extractor::Both(Box::new([self, other.into()])))
    }

    /// This key, or `other` for requests that lack it.
    #[must_use]
    pub fn or(self, other: impl Into<Key>) -> Self {
        Self(Extractor::Either(Box::new([self, other.into()])))
    }

    /// Reports a bad header name or network anywhere in the key.
    pub fn check(&self) -> Result<(), BuildError> {
        match &self.0 {
            Extractor::Invalid(error) => Err(error.clone()),
            Extractor::ClientIp(client) => client.check(),
            Extractor::Both(pair) | Extractor::Either(pair) => {
                pair.iter().try_for_each(Self::check)
            }
            Extractor::WithClient(pair) => pair.0.check(),
            _ => Ok(()),
        }
    }

    /// Says who a request's client is, for a key that does not include the address itself. CORS
    /// preflights that lack the key are counted by that address.
    #[doc(hidden)]
    #[must_use]
    pub fn with_client(self, client: ClientIp) -> Self {
        if self.client().is_some() {
            return self;
        }
        Self(Extractor::WithClient(Box::new((self, client))))
    }

    /// The first `client_ip` within the key.
    fn client(&self) -> Option<&ClientIp> {
        match &self.0 {
            Extractor::ClientIp(client) => Some(client),
            Extractor::Both(pair) | Extractor::Either(pair) => pair.iter().find_map(Self::client),
            Extractor::WithClient(pair) => Some(&pair.1),
            _ => None,
        }
    }

    /// The hash of this request's key, for a guard to file its state under. It fails only if the key
    /// needs a peer address and the request has none.
    #[inline]
    pub fn id<'a>(&self, request: impl Into<RequestHead<'a>>) -> Result<KeyId, Refusal> {
        self.id_in(&request.into())
    }

    /// The same as [`id`](Self::id), with no copy of the head.
    #[doc(hidden)]
    // Left to itself, the compiler calls this, and returns the id through memory.
    #[inline(always)]
    pub fn id_in(&self, request: &RequestHead<'_>) -> Result<KeyId, Refusal> {
        // A fast path for the usual key.
        if let Extractor::ClientIp(client) = &self.0
            && !request.is_preflight()
        {
            return client.id(request).ok_or_else(no_peer_address);
        }
        self.id_of_any_key(request)
    }

    #[inline(never)]
    fn id_of_any_key(&self, request: &RequestHead<'_>) -> Result<KeyId, Refusal> {
        let mut hasher = KeyId::hasher();
        self.write(request, &mut hasher)?;
        Ok(KeyId::from_hasher(&hasher))
    }

    /// Who a request is from, or `None` for want of a peer address. Unlike [`id`](Self::id), it
    /// gives an address's CORS preflights no second identity.
    #[doc(hidden)]
    #[inline]
    pub fn caller_id(&self, request: &RequestHead<'_>) -> Option<KeyId> {
        match &self.0 {
            Extractor::ClientIp(client) => client.id(request),
            _ => self.id_in(request).ok(),
        }
    }

    /// The key's exact value, if the request has one.
    #[doc(hidden)]
    pub fn value<'a>(&self, request: impl Into<RequestHead<'a>>) -> Option<KeyValue> {
        let mut recorder = Recorder::default();
        self.write_value(&request.into(), &mut recorder).ok()?.then_some(recorder.0)
    }

    /// Feeds `hasher` what [`id`](Self::id) is the hash of, and says whether the request has the key.
    #[doc(hidden)]
    pub fn write<'a, H: Hasher + Clone>(
        &self,
        request: impl Into<RequestHead<'a>>,
        hasher: &mut H,
    ) -> Result<bool, Refusal> {
        let request = &request.into();
        let found = self.write_value(request, hasher)?;
        if request.is_preflight() {
            hasher.write_u64(PREFLIGHT);
            if !found {
                self.client().unwrap_or(&client_ip()).value(request).hash(hasher);
            }
        } else if request.is_opaque {
            request.warn_if_opaque();
        } else if let Some(reporter) = request.reporter {
            reporter.record_key(found);
        }
        Ok(found)
    }

    /// Feeds the key's value to `hasher`, as `Hash` would, and says whether the request has it.
    fn write_value<H: Hasher + Clone>(
        &self,
        request: &RequestHead<'_>,
        hasher: &mut H,
    ) -> Result<bool, Refusal> {
        let found = match &self.0 {
            Extractor::ClientIp(client) => {
                client.value(request).ok_or_else(no_peer_address)?.hash(hasher);
                Some(())
            }
            Extractor::Header(name) => {
                extract::header(request, name).map(|text| write_text(text, hasher))
            }
            Extractor::Cookie(name) => {
                pairs::cookie(request, name).map(|value| value.write(hasher))
            }
            Extractor::Query(name) => pairs::query(request, name).map(|value| value.write(hasher)),
            Extractor::Text(find) => find(request).map(|text| write_text(text.as_bytes(), hasher)),
            Extractor::Custom(write) => write(request, hasher),
            Extractor::Both(pair) => {
                let first = pair[0].write_value(request, hasher)?;
                let second = pair[1].write_value(request, hasher)?;
                return Ok(first && second);
            }
            Extractor::Either(pair) => {
                let untouched = hasher.clone();
                if let Ok(true) = pair[0].write_value(request, hasher) {
                    return Ok(true);
                }
                *hasher = untouched;
                Otherwise(()).hash(hasher);
                return pair[1].write_value(request, hasher);
            }
            Extractor::WithClient(pair) => return pair.0.write_value(request, hasher),
            Extractor::Invalid(_) => None,
        };
        if found.is_none() {
            hasher.write_u64(MISSING);
        }
        Ok(found.is_some())
    }
}

/// Hashes bytes as a `str` hashes itself, so that the same text given as a `&str` finds the key.
/// Its end is marked, so that two texts in a row cannot be taken for two others.
#[doc(hidden)]
#[inline]
pub fn write_text(text: &[u8], hasher: &mut (impl Hasher + ?Sized)) {
    hasher.write(text);
    hasher.write_u8(END_OF_TEXT);
}

#[inline]
fn no_peer_address() -> Refusal {
    Refusal::without_retry(Reason::NoPeerAddress)
}

impl From<ClientIp> for Key {
    fn from(client: ClientIp) -> Self {
        Self(Extractor::ClientIp(client))
    }
}

/// Converts a closure into a [`Key`]. It exists to give the compiler advice for anything else.
#[diagnostic::on_unimplemented(
    message = "`{F}` is not a key",
    note = "use `key::header(name)`, `key::client_ip()` or another function of `tower_weir::key`",
    note = "a closure must take `&http::request::Parts` and return an `Option` of something that is `Hash`"
)]
pub trait FromClosure<F> {
    /// The same as [`from_fn`].
    fn from_closure(key: F) -> Key;
}

#[diagnostic::do_not_recommend]
impl<F, K> FromClosure<F> for Key
where
    F: Fn(&Parts) -> Option<K> + Send + Sync + 'static,
    K: Hash,
{
    fn from_closure(key: F) -> Key {
        from_fn(key)
    }
}

impl<F> From<F> for Key
where
    Self: FromClosure<F>,
{
    fn from(key: F) -> Self {
        Self::from_closure(key)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Key").finish_non_exhaustive()
    }
}
