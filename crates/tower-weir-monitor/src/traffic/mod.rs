//! Requests, statuses and latency for each route and upstream.
//!
//! A [`Timer`] follows one request and reports to a [`Meter`]. Apps get both from a
//! [`TrafficLayer`], and the gateway makes its own. Each second a [`Route`] reads its meters.

mod layer;
mod meter;
mod route;
mod timer;

pub(crate) use self::layer::AppRoutes;
pub use self::layer::{Traffic, TrafficFuture, TrafficLayer};
pub use self::meter::Meter;
pub(crate) use self::meter::Responses;
pub(crate) use self::route::{Route, Routes};
pub use self::timer::{MeteredBody, Timer};
