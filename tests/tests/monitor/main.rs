//! Metrics, alerts and the admin page, with real sockets, Prometheus and Chromium.

mod alerts;
mod browser;
mod layers;
mod metrics;
mod operating;
mod page;
mod routes;
mod support;
mod tls;
