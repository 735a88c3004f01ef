//! The load shedder of [tower-weir](https://docs.rs/tower-weir). Apps depend on `tower-weir`.
//!
//! [`LoadShedLayer`] is a gate of `tower-weir-concurrency` whose limit a controller sets. The
//! controller does no I/O and reads no clock.

mod controller;
mod governor;
mod guard;
mod layer;
mod measure;
mod sampler;
mod shedder;

pub use guard::{LoadShedGuard, LoadShedPermit};
pub use layer::{LoadShed, LoadShedBuilder, LoadShedHandle, LoadShedLayer};
pub use shedder::LoadShedder;
