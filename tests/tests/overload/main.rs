//! The concurrency limit, the queue and the load shedder. Most tests run in tokio's paused time.

mod concurrency;
mod degrading;
mod queue;
mod shedding;
mod sockets;
mod support;
