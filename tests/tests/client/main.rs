//! Retries, the throttle and deadlines: in memory under virtual time, and over real sockets.

mod deadline;
mod grpc;
mod reqwest;
mod retry;
mod support;
mod throttle;
