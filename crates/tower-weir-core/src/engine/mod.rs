//! The one service, future and body that every layer runs in.
//!
//! Copying a value that has just been written stalls the processor for as long as an atomic
//! operation. So requests, permits and responses are used where they lie, and moved once.

mod answer;
mod body;
mod classify;
mod future;
mod head;
mod mode;
mod service;
#[cfg(feature = "axum")]
mod serving;
mod watch;

pub use body::ResponseBody;
pub(crate) use body::Whole;
pub use classify::{Classify, ClassifyFuture, ClassifyLayer};
pub use future::ResponseFuture;
pub use mode::{AsErrors, AsHttpErrors, AsResponses};
pub use service::Guarded;
