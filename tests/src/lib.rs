//! What the integration tests share.

mod calls;
#[cfg(doctest)]
mod docs;
mod servers;

pub use calls::*;
pub use servers::*;
