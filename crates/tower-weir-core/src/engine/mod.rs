//! The one service, future and body that every layer runs in.

mod answer;
mod body;
mod classify;
mod future;
mod head;
mod mode;
mod service;
#[cfg(feature = "axum")]
mod serving;

pub use body::ResponseBody;
pub(crate) use body::Whole;
pub use classify::{Classify, ClassifyFuture, ClassifyLayer};
pub use future::ResponseFuture;
pub use mode::{AsErrors, AsHttpErrors, AsResponses};
pub use service::Guarded;
