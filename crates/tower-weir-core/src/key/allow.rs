//! Callers that a layer leaves alone.

use std::collections::HashSet;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use super::networks::Networks;
use super::{ClientIp, Key, KeyId, Source};
use crate::handle::Predicate;
use crate::{BuildError, RequestHead};

/// Keys or networks for a builder's `allow`, from [`Key::one_of`] or [`ClientIp::within`].
#[derive(Clone)]
pub struct AllowList(pub(crate) Result<Predicate, BuildError>);

impl AllowList {
    /// Reports a bad key or network.
    pub fn check(&self) -> Result<(), BuildError> {
        self.0.as_ref().map(drop).map_err(Clone::clone)
    }

    /// Whether the request is listed. A list that fails its check has none.
    #[inline]
    pub fn contains<'a>(&self, request: impl Into<RequestHead<'a>>) -> bool {
        self.0.as_ref().is_ok_and(|listed| listed(&request.into()))
    }
}

impl Key {
    /// The requests whose key is one of `values`: text for a header, cookie, query value or
    /// route, and the key's own type for an extension or a closure.
    pub fn one_of(self, values: impl IntoIterator<Item: Hash>) -> AllowList {
        if let Source::ClientIp(_) = self.0 {
            let problem = "list addresses with `client_ip().within(..)`";
            return AllowList(Err(BuildError::new("allow", problem)));
        }
        let listed: HashSet<_, foldhash::fast::RandomState> =
            values.into_iter().map(|value| KeyId::of(&value)).collect();
        AllowList(self.check().map(|()| -> Predicate {
            Arc::new(move |request| self.id(request).is_ok_and(|id| listed.contains(&id)))
        }))
    }
}

impl ClientIp {
    /// The requests whose client is in one of these networks, such as `192.0.2.0/24`.
    pub fn within(self, networks: impl IntoIterator<Item: AsRef<str>>) -> AllowList {
        let mut listed = Networks::default();
        AllowList(self.check().and(listed.add("allow", networks)).map(|()| -> Predicate {
            Arc::new(move |request| {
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
