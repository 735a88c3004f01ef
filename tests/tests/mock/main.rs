//! Mocks, through the public API.

mod answers;
mod descriptions;
mod faults;
mod layer;
mod limits;
mod reload;
mod requests;
mod rules;
mod support;
