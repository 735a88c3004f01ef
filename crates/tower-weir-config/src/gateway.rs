//! The tables that only the gateway reads.

use std::net::SocketAddr;

use crate::{FilePath, FixedResponse, OneOrMore, Time};

table! {
    /// How the gateway listens.
    #[derive(Default)]
    pub struct Gateway {
        /// The address that clients call.
        pub listen: Option<SocketAddr>,
        /// The address of the admin page and the metrics.
        pub admin: Option<SocketAddr>,
        /// Default: the cores that the process may use.
        pub threads: Option<usize>,
    }
}

table! {
    /// Where the requests that match are sent.
    pub struct Route: Match {
        /// The servers that take turns to answer.
        #[serde(default)]
        pub upstream: OneOrMore<String>,
        /// A fixed answer.
        pub respond: Option<FixedResponse>,
        /// An API description to answer from.
        pub mock: Option<FilePath>,
        /// The longest wait for the response head, over all tries.
        pub timeout: Option<Time>,
        /// The longest wait for one try.
        pub try_timeout: Option<Time>,
        /// What answers when the upstreams cannot.
        pub fallback: Option<FixedResponse>,
    }
}
