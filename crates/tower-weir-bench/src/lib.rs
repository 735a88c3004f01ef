//! What the benchmarks share.

pub mod calls;
pub mod timing;
