//! What the layers of [tower-weir](https://docs.rs/tower-weir) share. Apps depend on `tower-weir`.
//!
//! A layer is a [`Guard`], which decides, inside the one [`Guarded`] service. A request flows one
//! way: its [`key`], the guard's [`Admission`], the inner service, and an [`Outcome`] that settles
//! the guard's [`Permit`].

mod chores;
mod clock;
mod engine;
mod error;
mod fallback;
pub mod grpc;
mod guard;
mod handle;
mod health;
pub mod key;
mod layer;
mod lever;
mod outcome;
mod pace;
mod priority;
mod refusal;
mod report;
mod settings;
pub mod table;
mod upload;

pub use chores::{do_chore, postponing_chores};
pub use clock::{Clock, Nanos, nanos, whole_seconds};
pub use engine::{
    AsErrors, AsHttpErrors, AsResponses, Classify, ClassifyFuture, ClassifyLayer, Guarded,
    ResponseBody, ResponseFuture,
};
pub use error::{BuildError, Error};
pub use fallback::Fallback;
pub use guard::{Admission, Denial, DenialParts, Guard, Permit, Wait};
pub use handle::{AnyHandle, Handle};
pub use health::is_health_check;
pub use layer::ErrorsLayer;
pub use outcome::{Outcome, Reply};
pub use pace::{Direction, Pace, Throttle};
pub use priority::Priority;
pub use refusal::{Reason, Refusal};
pub use report::{BreakerState, Event, EventKind, Gauges, Latencies, Reporter, Stats, Stopwatch};
pub use settings::Settings;
pub use upload::Upload;

/// Paths that the exported macros expand to.
#[doc(hidden)]
pub mod reexports {
    pub use http::request::Parts;
    pub use tower_layer::Layer;
}
