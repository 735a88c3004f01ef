//! The load shedder of [tower-weir](https://docs.rs/tower-weir). Apps depend on `tower-weir`.
//!
//! From the inside out: a `controller` sets the window of one route. The `scheduler` keeps the routes
//! and their queues. Neither does I/O or reads a clock. `shared` puts them behind a lock, and the
//! guard and its permits connect that to tower.

mod controller;
mod guard;
mod layer;
mod limits;
mod permit;
mod sampling;
mod scheduler;
mod shared;
mod shedder;

pub use guard::LoadShedGuard;
pub use layer::{LoadShed, LoadShedBuilder, LoadShedHandle, LoadShedLayer};
pub use permit::LoadShedPermit;
pub use shedder::LoadShedder;
