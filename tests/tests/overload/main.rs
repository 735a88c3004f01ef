//! The concurrency limit, the queue and the load shedder. Most tests run in tokio's paused time.

mod concurrency;
mod degrading;
mod patience;
mod queue;
mod routes;
mod shedding;
mod sockets;
mod support;
