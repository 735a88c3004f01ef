//! Rate limits that instances share through Redis or Valkey, for
//! [tower-weir](https://docs.rs/tower-weir), which apps depend on.
//!
//! A question goes from the [`RedisStore`] to the inbox of the node that holds its key. That node's
//! task sends all that has gathered as one script call. Beside it, one task finds out which node
//! holds which keys, and looks after the layers.

mod builder;
mod client;
mod connector;
mod hub;
mod inbox;
mod layout;
mod members;
mod node;
mod routing;
mod script;
mod store;
mod tasks;
mod topology;

pub use builder::RedisStoreBuilder;
pub use store::RedisStore;
pub use tower_weir_rate::shared::{OnOutage, Sharing};
