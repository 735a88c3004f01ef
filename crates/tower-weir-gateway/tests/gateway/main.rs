//! The `weir` binary between real clients and real upstreams, all on loopback.

mod balancing;
mod bodies;
mod commands;
mod deciding;
mod deploying;
mod embedding;
mod forwarding;
mod harness;
mod http2;
mod isolation;
mod mock_command;
mod mocks;
mod monitoring;
mod operating;
mod outside;
mod protection;
mod quotas;
mod reloading;
mod replaying;
mod resets;
mod retries;
mod routing;
mod streams;
