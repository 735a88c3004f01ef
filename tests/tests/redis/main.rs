//! Shared rate limits, against real servers that the tests start, freeze, kill and fail over.

mod access;
mod cluster;
mod exact;
mod features;
mod leased;
mod outage;
mod proxy;
mod sentinel;
mod slots;
mod support;
