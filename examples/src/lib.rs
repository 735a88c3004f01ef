//! What the examples share.

pub mod redis_server;
pub mod stock;
