//! The tables that only the gateway reads.

mod route;
mod values;

use std::num::{NonZeroU16, NonZeroU32};

use serde::{Deserialize, Deserializer, de};

pub use self::route::{Decide, HeaderEdits, Health, Protocol, Route, RouteFallback};
pub use self::values::{Address, CheckPath, HeaderSize, Label, Size, Timeout, UpstreamUrl};
use crate::{FilePath, Located, Time};

const MAX_THREADS: u16 = 1024;

fn thread_count<'de, D: Deserializer<'de>>(input: D) -> Result<Option<NonZeroU16>, D::Error> {
    let count = u16::deserialize(input).ok().filter(|&count| count <= MAX_THREADS);
    let problem = || de::Error::custom(format!("give a whole number from 1 to {MAX_THREADS}"));
    count.and_then(NonZeroU16::new).map(Some).ok_or_else(problem)
}

table! {
    /// How the gateway listens, and what it allows its clients.
    #[derive(Default)]
    pub struct Gateway {
        /// The address that clients call. Default: `127.0.0.1:8080`.
        pub listen: Option<Address>,
        /// The address of the admin page, `/metrics` and `/healthz`. Default: none.
        pub admin: Option<Address>,
        /// The secret that lets operators make changes there. Without it, nothing can be changed.
        pub admin_token: Option<crate::Secret>,
        /// The threads that serve. Default: the cores that the process may use.
        #[serde(default, deserialize_with = "thread_count")]
        #[cfg_attr(test, schemars(range(max = MAX_THREADS)))]
        pub threads: Option<NonZeroU16>,
        /// Serves HTTPS with this certificate.
        pub tls: Option<Located<Tls>>,
        /// Writes a line to standard output for each request.
        pub access_log: Option<LogFormat>,
        /// Open connections. Default: three quarters of the limit on open files, up to 65,536.
        pub max_connections: Option<NonZeroU32>,
        /// The largest request head. Default: `32KiB`.
        pub max_header_size: Option<HeaderSize>,
        /// The time that a client has to send a request's head. Default: `10s`.
        pub head_timeout: Option<Timeout>,
        /// The time that a connection may have no request. Default: `75s`.
        pub idle_timeout: Option<Timeout>,
        /// The time that a client may hold up a body, either way. Default: `60s`.
        pub stall_timeout: Option<Timeout>,
        /// How long requests are still served at shutdown, while `/healthz` is 503. Default: none.
        pub drain_delay: Option<Time>,
        /// The time that requests have to finish at shutdown. Default: `20s`.
        pub drain_timeout: Option<Time>,
        /// Changes to every response, refusals included.
        #[serde(default)]
        pub response_headers: Located<HeaderEdits>,
    }
}

table! {
    /// The gateway's certificate. Both files are read again when they change.
    pub struct Tls {
        /// A PEM file with the certificate, then the rest of its chain.
        pub cert: FilePath,
        /// A PEM file with its private key.
        pub key: FilePath,
    }
}

words! {
    /// The shape of the access log's lines.
    pub enum LogFormat {
        /// For people.
        Text = "text",
        /// One object on each line.
        Json = "json",
    }
}
