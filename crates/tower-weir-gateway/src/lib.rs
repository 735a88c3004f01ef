//! The `weir` gateway as a library: a policy file's rules and routes as a tower service, and a
//! server for it.
//!
//! ```no_run
//! use tower::ServiceBuilder;
//! use tower_weir::{Rate, RateLimitLayer};
//! use tower_weir_gateway::{Gateway, termination};
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let gateway = Gateway::watch("weir.toml")?;
//! let server = gateway.bind()?;
//! let app = ServiceBuilder::new().layer(RateLimitLayer::new(Rate::per_second(1_000))).service(gateway);
//! server.serve(app, termination()?).await?;
//! # Ok(()) }
//! ```
//!
//! A request goes from the `server` through the policy's layers to a `route`, whose `proxy` tries
//! one endpoint of its `upstream`s after another. Each of these modules imports only those after
//! it, and the single files beside them hold what they share.

mod body;
mod changes;
mod compile;
mod descriptors;
mod extensions;
mod gateway;
mod headers;
mod meters;
mod problem;
mod proxy;
mod reload;
mod request_body;
mod request_check;
mod request_id;
mod route;
mod server;
mod signal;
mod stream;
mod target;
mod throttled_log;
mod tls;
mod upstream;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/gateway.md")]
mod manual {}

pub use tower_weir_config::{PolicyError, PolicyFile};

pub use self::body::ResponseBody;
pub use self::compile::{Findings, check};
pub use self::gateway::{Gateway, ResponseFuture};
pub use self::route::Router;
pub use self::server::{App, Server};
pub use self::signal::termination;
