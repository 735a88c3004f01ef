//! The service, future and response body that every layer is built on.

mod body;
mod future;
mod guarded;
mod mode;
pub(crate) mod mount;
mod nested;
mod observer;
mod refuse;

pub(crate) use body::BufferedBody;
pub use body::ResponseBody;
pub use future::ResponseFuture;
pub use guarded::Guarded;
pub use mode::{AsClassifiedErrors, AsErrors, AsHttpErrors, AsResponses, Mode};
