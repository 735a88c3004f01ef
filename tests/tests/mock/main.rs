//! Mocks, through the public API.

mod answers;
mod calls;
mod descriptions;
mod faults;
mod layer;
mod limits;
mod reload;
mod requests;
mod rules;
mod stateful;
mod support;
