//! The one service, future and body that every layer runs in.

mod answer;
mod body;
mod future;
mod mode;
mod service;

pub use body::ResponseBody;
pub(crate) use body::Whole;
pub use future::ResponseFuture;
pub use mode::{AsErrors, AsHttpErrors, AsResponses};
pub use service::Guarded;
