//! Child processes and throwaway Redis servers, for the tests, benchmarks and examples.

pub mod process;
pub mod redis_server;
