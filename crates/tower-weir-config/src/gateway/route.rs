//! `[[route]]`.

use std::num::NonZeroU32;

use super::{CheckPath, Label, Size, Timeout, UpstreamUrl};
use crate::{
    FilePath, FixedResponse, HeaderName, Headers, List, Located, Method, MockAnswer, MockSource,
    OneOrMore, Share, Status, Time,
};

table! {
    /// What answers the requests that match: `upstream`, `respond`, `mock` or `decide`.
    pub struct Route: Match {
        /// Names the route in metrics and logs. Default: what it matches.
        pub name: Option<Label>,
        /// Takes only this share of the requests that match, and leaves the rest to later routes.
        pub share: Option<Share>,
        /// The servers that share the requests.
        #[serde(default)]
        pub upstream: OneOrMore<UpstreamUrl>,
        /// The answer, or a list of answers to give in turn, as in a `[[mock]]` rule.
        #[serde(default)]
        pub respond: OneOrMore<MockAnswer>,
        /// A mock that answers.
        pub mock: Option<MockSource>,
        /// Tells another proxy whether the rate limits admit the request that it describes.
        pub decide: Option<Decide>,
        /// The largest request body. Past it, 413. Default: no limit.
        pub max_body_size: Option<Size>,
        /// How much of a request's body to read before it takes a slot or an upstream. Default: none.
        pub buffer_body: Option<Size>,
        /// Takes the `prefix` that matched off the path.
        #[serde(default)]
        pub strip_prefix: bool,
        /// Puts this in place of the `prefix` that matched.
        pub rewrite_prefix: Option<String>,
        /// Changes to the request's headers.
        #[serde(default)]
        pub request_headers: Located<HeaderEdits>,
        /// Changes to the response's headers.
        #[serde(default)]
        pub response_headers: Located<HeaderEdits>,
        /// The longest wait for the response head, over all tries. Default: `60s`; none for gRPC.
        pub timeout: Option<Timeout>,
        /// The longest wait for the response head in one try. Default: `timeout`.
        pub try_timeout: Option<Timeout>,
        /// The longest wait for a new connection. Default: `5s`.
        pub connect_timeout: Option<Timeout>,
        /// The most upstreams that one request goes to. Default: each of them once.
        pub tries: Option<NonZeroU32>,
        /// Retries, as a share of requests. Default: 0.2.
        pub retry_budget: Option<Share>,
        /// When an upstream is ejected, and how it returns.
        pub health: Option<Health>,
        /// What the upstreams speak. Default: HTTP/2 for gRPC calls, else HTTP/1.1.
        pub protocol: Option<Protocol>,
        /// A PEM file of the authorities that `https` upstreams are verified by. Default: the
        /// system's.
        pub ca: Option<FilePath>,
        /// Sends the client's `Host` and not the upstream's name. Default: only to `http` ones.
        pub preserve_host: Option<bool>,
        /// What answers when the upstreams are dead, late or failing.
        pub fallback: Option<Located<RouteFallback>>,
    }
}

table! {
    /// Changes to a message's headers.
    #[derive(Default)]
    #[serde(default)]
    pub struct HeaderEdits {
        /// Headers to add, in place of any with the same name.
        pub set: Headers,
        /// Headers to take away.
        pub remove: List<HeaderName>,
    }
}

table! {
    /// When an upstream is ejected from its route, and how it returns.
    #[derive(Default, Eq, Hash)]
    pub struct Health {
        /// A path to check each upstream at, such as `/healthz`. Default: no checks.
        pub path: Option<CheckPath>,
        /// The time between checks. Default: `2s`.
        pub every: Option<Timeout>,
        /// Failed requests in a row that eject it. Default: 5.
        pub failures: Option<NonZeroU32>,
        /// The time until a request probes it. Default: `5s`.
        pub open_for: Option<Timeout>,
        /// The time in which one that returns grows to its full share. Default: `10s`.
        pub slow_start: Option<Time>,
    }
}

words! {
    /// The kind of proxy that asks a route for decisions.
    pub enum Decide {
        /// Caddy's `forward_auth` or Traefik's `ForwardAuth`, which relay a refusal as it is.
        ForwardAuth = "forward-auth",
        /// nginx's `auth_request`, which needs every refusal to be a 403.
        Nginx = "nginx",
    }
}

words! {
    /// A version of HTTP.
    #[derive(Hash)]
    pub enum Protocol {
        /// HTTP/1.1.
        Http1 = "http1",
        /// HTTP/2, without TLS too.
        Http2 = "http2",
    }
}

table! {
    /// A fixed answer, another `upstream` or a `mock`.
    pub struct RouteFallback {
        /// The fixed answer's status. Default: 503.
        pub status: Option<Status>,
        /// Its body, sent as `text/plain` unless `headers` has a `content-type`.
        pub body: Option<String>,
        /// Its headers.
        pub headers: Option<Headers>,
        /// Servers to send the request to, if it is safe to send again.
        #[serde(default)]
        pub upstream: OneOrMore<UpstreamUrl>,
        /// A mock that answers.
        pub mock: Option<MockSource>,
        /// The methods that it answers. Default: `GET` and `HEAD` for a 2xx or a mock, else all.
        #[serde(default)]
        pub method: OneOrMore<Method>,
    }
}

impl RouteFallback {
    /// The fixed answer, if any key of one is given.
    pub fn fixed(&self) -> Option<FixedResponse> {
        let Self { status, body, headers, method, .. } = self.clone();
        (status.is_some() || body.is_some() || headers.is_some()).then(|| FixedResponse {
            status,
            body: body.unwrap_or_default(),
            headers: headers.unwrap_or_default(),
            method,
        })
    }
}
