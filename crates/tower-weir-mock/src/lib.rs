//! Mock HTTP services from an API description and from rules. Apps depend on
//! [`tower-weir`](https://docs.rs/tower-weir) with its `mock` feature.
//!
//! A description is read once into operations and schemas. A request then meets the rules, and
//! after them the description: it is routed, checked, and answered with an example or with a
//! generated body.

mod api;
mod body;
mod builder;
mod cors;
mod document;
mod error;
mod escape;
mod file;
mod generate;
mod json;
mod layer;
mod miss;
mod mock;
mod problem;
mod query;
mod rules;
mod schema;
mod script;
mod syntax;

pub use body::MockBody;
pub use builder::MockBuilder;
pub use error::MockError;
pub use layer::{MockLayer, Mocked};
pub use mock::Mock;
