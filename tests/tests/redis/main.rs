//! Shared rate limits, against real servers that the tests start, freeze, kill and fail over.

mod access;
mod blocks;
mod cluster;
mod debts;
mod exact;
mod features;
mod leased;
mod outage;
mod proxy;
mod quotas;
mod registry;
mod sentinel;
mod slots;
mod support;
mod upgrade;
