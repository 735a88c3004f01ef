//! Limits that all instances of a service share, through Redis or Valkey.
//!
//! ```
//! use tower_weir::{Rate, RateLimitLayer, RedisStore, key};
//!
//! let redis = RedisStore::new("redis://127.0.0.1:6379")?;
//! let limit = RateLimitLayer::builder(Rate::per_minute(600))
//!     .key(key::header("x-api-key"))
//!     .shared(&redis, "api")
//!     .build()?;
//! # Ok::<(), tower_weir::BuildError>(())
//! ```

pub use tower_weir_redis::{MemoryStore, OnOutage, RedisStore, RedisStoreBuilder, Sharing};
