//! What the examples share.

pub mod stock;
