//! Keys: what tells one caller's allowance from another's.
//!
//! ```
//! use tower_weir::key;
//!
//! // The API key, or for anonymous callers the address that the load balancer saw.
//! let caller = key::header("x-api-key").or(key::client_ip().behind(["10.0.0.0/8"]));
//! let caller_on_each_route = caller.and(key::route());
//! ```
//!
//! Requests that lack the key share one allowance. So do requests that give a header, cookie or
//! query name twice with different values, as no one can say which of them the app will read.
//! A layer keeps a seeded 64-bit hash of each key. Only the lists of blocked callers, and of those
//! that a monitor ranks, hold values.

pub use tower_weir_core::key::{
    AllowList, ClientIp, FromClosure, Key, Otherwise, PeerAddr, RouteName, client_ip, cookie,
    extension, from_fn, from_ref, group_of, grpc_method, header, peer_ip, query, route,
};
