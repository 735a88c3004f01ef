//! What the benchmarks share.

pub mod calls;
pub mod h2load;
pub mod server;
pub mod table;
pub mod timing;
pub mod wrk;

/// What a benchmark's steps give.
pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;
