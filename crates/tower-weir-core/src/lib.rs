//! What the layers of [tower-weir](https://docs.rs/tower-weir) share. Apps depend on `tower-weir`.
//!
//! A layer is a [`Guard`], which decides, inside the one [`Guarded`] service. The guard reads a
//! request's [`key`] and returns an [`Admission`]. An admitted request holds a [`Permit`] while the
//! inner service runs, and the permit is then *settled*: told the call's [`Outcome`], and dropped.

mod any_handle;
#[doc(hidden)]
pub mod callers;
mod clock;
pub mod deadline;
mod drop_ratio;
mod error;
mod fallback;
pub mod grpc;
mod guard;
mod handle;
mod head;
mod health;
pub mod key;
mod kind;
mod layer;
mod outcome;
mod pace;
mod parts;
mod preflight;
mod priority;
mod problem;
mod refusal;
mod report;
mod service;
mod settings;
pub mod table;
mod upload;

pub use any_handle::AnyHandle;
pub use clock::{Clock, Nanos, nanos, whole_seconds};
pub use deadline::Deadline;
pub use error::{BuildError, Error};
pub use fallback::Fallback;
pub use guard::{Admission, Guard, Permit, RefusalParts, RefusalResponse, Wait, WantsTrailers};
pub use handle::{Handle, HasHandle};
pub use head::RequestHead;
pub use health::is_health_check;
pub use kind::LayerKind;
pub use layer::ErrorsLayer;
pub use outcome::{Outcome, Reply};
pub use pace::{Direction, Pace, Pacers};
pub use parts::with_parts;
pub use priority::Priority;
pub use problem::Problem;
pub use refusal::{Reason, Refusal};
pub use report::{
    BreakerState, Event, EventKind, Gauges, Latencies, Reporter, RouteStatus, Stats, Stopwatch,
};
pub use service::{
    AsClassifiedErrors, AsErrors, AsHttpErrors, AsResponses, Guarded, Mode, ResponseBody,
    ResponseFuture,
};
pub use settings::CommonSettings;
pub use upload::Upload;

/// Paths that the exported macros expand to.
#[doc(hidden)]
pub mod __private {
    #[cfg(feature = "axum")]
    pub use axum;
    pub use http::request::Parts;
    #[cfg(feature = "tonic")]
    pub use tonic::server::NamedService;
    pub use tower_layer::Layer;
    pub use tower_service::Service;
}
