//! Keeping an upstream connection that has been signed in for the client that did so.
//!
//! NTLM and Negotiate (RFC 4559) authenticate a connection, not a request. Such a connection must
//! never go back to the pool, and the handshake works only if the client gets the same one again.

use std::cell::OnceCell;
use std::net::IpAddr;
use std::sync::{Arc, Weak};

use http::HeaderMap;
use http::header::AUTHORIZATION;
use http::request::Parts;
use parking_lot::Mutex;

use super::Endpoint;
use super::http1::Connection;

/// Whether the request carries credentials that a server may tie to the connection.
#[inline]
pub(super) fn signs_in_connection(headers: &HeaderMap) -> bool {
    // By prefix, to take in variants such as IIS's `Nego2`.
    const SCHEMES: [&[u8]; 3] = [b"ntlm", b"nego", b"kerberos"];
    headers.get_all(AUTHORIZATION).iter().any(|value| {
        crate::headers::tokens(value.as_bytes()).any(|credentials| {
            let start = |length| credentials.get(..length).unwrap_or_default();
            SCHEMES.iter().any(|scheme| start(scheme.len()).eq_ignore_ascii_case(scheme))
        })
    })
}

/// Lives as long as a client's connection, and so bounds the life of the one pinned to it.
#[derive(Default)]
pub(crate) struct AffinitySlot(OnceCell<Arc<Mutex<Option<Pinned>>>>);

struct Pinned {
    endpoint: Weak<Endpoint>,
    relayed_for: Option<IpAddr>,
    connection: Box<Connection>,
}

impl AffinitySlot {
    /// Gives the request an [`Affinity`], if it or an earlier one has signed in.
    #[inline]
    pub(crate) fn attach(&self, request: &mut Parts) {
        if self.0.get().is_some() || signs_in_connection(&request.headers) {
            let pinned = self.0.get_or_init(Arc::default).clone();
            request.extensions.insert(Affinity { pinned, relayed_for: None });
        }
    }
}

/// A request extension: the upstream connection that is pinned to the client's.
#[derive(Clone)]
pub(crate) struct Affinity {
    pinned: Arc<Mutex<Option<Pinned>>>,
    /// The client, if the request came through another proxy.
    pub(crate) relayed_for: Option<IpAddr>,
}

impl Affinity {
    pub(crate) fn is_pinned_to(&self, endpoint: &Arc<Endpoint>) -> bool {
        self.pinned.lock().as_ref().is_some_and(|pinned| self.matches(pinned, endpoint))
    }

    fn matches(&self, pinned: &Pinned, endpoint: &Arc<Endpoint>) -> bool {
        pinned.endpoint.as_ptr() == Arc::as_ptr(endpoint) && pinned.relayed_for == self.relayed_for
    }

    pub(super) fn take(
        &self,
        endpoint: &Arc<Endpoint>,
        request: &Parts,
    ) -> Option<Box<Connection>> {
        // Behind a proxy, people may share an address, so each request must sign in for itself.
        if self.relayed_for.is_some() && !signs_in_connection(&request.headers) {
            return None;
        }
        let pinned = self.pinned.lock().take_if(|pinned| self.matches(pinned, endpoint))?;
        let mut connection = pinned.connection;
        connection.owner = Owner::Client(self.clone());
        connection.is_open(false).then_some(connection)
    }

    pub(super) fn pin(&self, endpoint: &Arc<Endpoint>, connection: Box<Connection>) {
        let endpoint = Arc::downgrade(endpoint);
        *self.pinned.lock() = Some(Pinned { endpoint, relayed_for: self.relayed_for, connection });
    }
}

/// Who gets a connection when its exchange is over.
#[derive(Default)]
pub(super) enum Owner {
    #[default]
    Pool,
    Client(Affinity),
    /// No one: it is closed.
    Request,
}

impl Owner {
    /// The owner of a connection that this request signs in. Only [`Server`](crate::Server) gives
    /// requests an [`Affinity`]: under any other server the connection is used once.
    pub(super) fn of(request: &Parts) -> Self {
        request.extensions.get().cloned().map_or(Self::Request, Self::Client)
    }
}
