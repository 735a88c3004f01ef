//! Callers that a layer leaves alone.

use std::collections::HashSet;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use super::networks::Networks;
use super::{ClientIp, Extractor, Key, KeyValue, parse_network};
use crate::handle::Predicate;
use crate::{BuildError, RequestHead};

/// Keys or networks for a builder's `allow`, from [`Key::one_of`] or [`ClientIp::within`].
///
/// ```
/// # use tower_weir_core::key;
/// let office = key::client_ip().within(["192.0.2.0/24"]);
/// let batch_job = key::header("x-api-key").one_of(["our-own-batch-job"]);
/// ```
#[derive(Clone)]
pub struct AllowList(pub(crate) Result<Predicate, BuildError>);

impl AllowList {
    /// Reports a bad key or network.
    pub fn check(&self) -> Result<(), BuildError> {
        self.0.as_ref().map(drop).map_err(Clone::clone)
    }

    /// The requests that are on either list.
    #[must_use]
    pub fn or(self, other: Self) -> Self {
        Self(self.0.and_then(|first| -> Result<Predicate, _> {
            let second = other.0?;
            Ok(Arc::new(move |request| first(request) || second(request)))
        }))
    }

    /// Whether the request is listed. A list that fails its check has none.
    #[inline]
    pub fn contains<'a>(&self, request: impl Into<RequestHead<'a>>) -> bool {
        self.0.as_ref().is_ok_and(|listed| listed(&request.into()))
    }
}

impl Key {
    /// The requests whose key is exactly one of `values`: text for a header, cookie, query value or
    /// route, and the key's own type for an extension or a closure.
    pub fn one_of(self, values: impl IntoIterator<Item: Hash>) -> AllowList {
        let listed: HashSet<_, foldhash::fast::RandomState> =
            values.into_iter().map(|value| KeyValue::of(&value)).collect();
        // In a key such as `header.or(client_ip)`, a listed network would match a header's text.
        let is_network =
            |value: &KeyValue| value.as_text().is_some_and(|text| parse_network(text).is_ok());
        if matches!(self.0, Extractor::ClientIp(_))
            || (self.client().is_some() && listed.iter().any(is_network))
        {
            let problem = "list addresses with `client_ip().within(..)`";
            return AllowList(Err(BuildError::new("allow", problem)));
        }
        AllowList(self.check().map(|()| -> Predicate {
            Arc::new(move |request| {
                request.warn_if_opaque();
                self.value(request).is_some_and(|value| listed.contains(&value))
            })
        }))
    }
}

impl ClientIp {
    /// The requests whose client is in one of these networks, such as `192.0.2.0/24`.
    pub fn within(self, networks: impl IntoIterator<Item: AsRef<str>>) -> AllowList {
        let mut listed = Networks::default();
        AllowList(self.check().and(listed.add("allow", networks)).map(|()| -> Predicate {
            Arc::new(move |request| {
                request.warn_if_opaque();
                self.find(request).is_some_and(|client| listed.contains(client))
            })
        }))
    }
}

impl fmt::Debug for AllowList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AllowList").finish_non_exhaustive()
    }
}
