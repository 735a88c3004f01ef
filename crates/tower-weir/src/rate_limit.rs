//! Rate limits: how often a caller may ask.
//!
//! A [`RateLimitLayer`] admits requests at a set [`Rate`], and answers the rest with 429 or
//! `RESOURCE_EXHAUSTED`. Give it a [key](crate::key) and each caller has an allowance of its own. A
//! [`Limit`] picks the algorithm; a bare rate is a token bucket.
//!
//! ```
//! use axum::{Router, routing::get};
//! use tower_weir::{Rate, RateLimitLayer, key};
//!
//! let limit = RateLimitLayer::builder(Rate::per_minute(600)).key(key::client_ip()).build()?;
//! let handle = limit.handle();
//! let app: Router = Router::new().route("/", get("Hello")).layer(limit);
//!
//! handle.set_limit(Rate::per_minute(60))?;
//! # Ok::<(), tower_weir::BuildError>(())
//! ```
//!
//! | to | use |
//! | --- | --- |
//! | choose an algorithm, or a calendar month | [`Limit`] |
//! | enforce several limits, all or none | [`Limits`] |
//! | delay a request instead of refusing it | [`wait`](RateLimitBuilder::wait) |
//! | charge some requests more | [`cost`](RateLimitBuilder::cost) |
//! | count only failed logins | [`count_if`](RateLimitBuilder::count_if) |
//! | give groups of callers other limits | [`plan`](RateLimitBuilder::plan) |
//! | tell callers what they have left | [`headers`](RateLimitBuilder::headers), [`Fields`] |
//! | limit something that is not a request | [`RateLimiter`], [`KeyedRateLimiter`] |
//!
//! # Quotas
//!
//! [`limit_from`](RateLimitBuilder::limit_from) takes each customer's own limit from the request. A
//! cost that is known only later, such as the tokens in a stream, is charged as an estimate and then
//! settled through a [`Reservation`]. The layer's [`LayerLimiter`] reserves and reads the same counts
//! from a handler or a job.
//!
//! ```
//! use axum::{Router, http::Extensions, routing::post};
//! use tower_weir::{Limit, RateLimitLayer, Reservation, key};
//!
//! /// An earlier layer signs the customer in, and puts this in the request's extensions.
//! #[derive(Clone)]
//! struct Customer {
//!     id: u64,
//!     tokens_a_month: u64,
//! }
//!
//! async fn complete(extensions: Extensions) -> &'static str {
//!     if let Some(reservation) = Reservation::take(&extensions) {
//!         reservation.settle(312);
//!     }
//!     "an answer of 312 tokens"
//! }
//!
//! let quota = RateLimitLayer::builder(Limit::calendar_month(10_000))
//!     .key(key::from_fn(|request| Some(request.extensions.get::<Customer>()?.id)))
//!     .limit_from(|request| {
//!         let customer = request.extensions.get::<Customer>()?;
//!         Some(Limit::calendar_month(customer.tokens_a_month).into())
//!     })
//!     .cost(|_| 800)
//!     .settle_in_handler()
//!     .build()?;
//! let app: Router = Router::new().route("/complete", post(complete)).layer(quota);
//! # Ok::<(), tower_weir::BuildError>(())
//! ```
//!
//! Counts are kept in memory, for each instance, unless the limit is shared through Redis. With
//! `RUST_LOG=tower_weir=debug`, each refusal logs the limit that it was over.

pub use tower_weir_rate::{
    Algorithm, Ban, Charge, Fields, KeyedRateLimiter, LayerLimiter, Limit, Limits, ParseRateError,
    Plan, Rate, RateLimit, RateLimitBuilder, RateLimitGuard, RateLimitHandle, RateLimitLayer,
    RateLimitPermit, RateLimiter, RateLimiterBuilder, Reservation, Standing, Usage,
};
