//! The policy file, through `PolicyLayer`.

mod callers;
mod jwt;
mod manual;
mod mistakes;
mod quotas;
mod reload;
mod rules;
mod servers;
mod settings;
mod shared;
mod support;
