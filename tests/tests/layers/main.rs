//! The layers, through the public API.

mod bandwidth;
mod bans;
mod breaker;
mod composition;
mod fits;
mod grpc;
mod keys;
mod logs;
mod outcomes;
mod preflights;
mod quotas;
mod rates;
mod refusals;
mod settings;
mod waiting;
