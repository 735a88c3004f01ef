//! Mock HTTP services from an API description and from rules. Apps depend on
//! [`tower-weir`](https://docs.rs/tower-weir) with its `mock` feature.
//!
//! A description is read once into operations and schemas. A request then meets the rules, and
//! after them the description: it is routed, checked, and answered with an example or with a
//! generated body, or from what a stateful mock has stored.

mod api;
mod body;
mod builder;
mod control;
mod cors;
mod distance;
mod document;
mod error;
mod escape;
mod file;
mod generate;
mod journal;
mod json;
mod layer;
mod mask;
mod mock;
mod multipart;
mod names;
mod problem;
mod query;
mod rules;
mod schema;
mod snapshot;
mod syntax;

pub use body::MockBody;
pub use builder::MockBuilder;
pub use error::MockError;
pub use journal::MockCall;
pub use layer::{MockLayer, MockService};
pub use mock::Mock;
pub use problem::MockMismatch;
