//! Limits that instances share through Redis or Valkey, for
//! [tower-weir](https://docs.rs/tower-weir), which apps depend on.
//!
//! A request goes from the [`RedisStore`] through the `router` to the `queue` of the `node` that
//! holds its key. That node's task sends all that has gathered as one `call` of a Lua `script`.
//! Two more tasks run beside it: `discovery` finds out which node holds which keys, and the
//! `registry` counts the instances and tells the layers when Redis is down.
//!
//! The `redis` crate supplies the protocol, but not Cluster, Sentinel or TLS. Its Cluster client
//! resends a command whose reply was lost, which would charge twice, and its TLS cannot check a
//! node that announces an IP address against the host name in the URL.

mod blocks;
mod builder;
mod call;
mod client;
mod connector;
mod discovery;
mod layout;
mod node;
mod queue;
mod registry;
mod router;
mod script;
mod store;
mod tasks;
mod tls;
mod versions;

pub use builder::RedisStoreBuilder;
pub use store::RedisStore;
pub use tower_weir_rate::shared::{MemoryStore, OnOutage, Sharing};
