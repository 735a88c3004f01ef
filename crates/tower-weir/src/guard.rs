//! Writing a layer of your own.
//!
//! Every layer of this crate is a [`Guard`], which decides on each request, inside the one [`Guarded`]
//! service. A guard of yours gets what theirs get: HTTP and gRPC refusals, fallbacks, shadow mode,
//! `skip` and `allow`, statistics, events, `.errors()` and a place on the monitor's page.
//!
//! This layer refuses writes while a flag is set:
//!
//! ```
//! use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
//! use std::time::Duration;
//!
//! use tower_weir::guard::{
//!     Admission, CommonSettings, Guard, LayerKind, RequestHead, common_settings, guard_layer,
//! };
//! use tower_weir::{BuildError, Priority, Reason, Refusal};
//!
//! #[derive(Debug, Default)]
//! pub struct ReadOnlyGuard {
//!     frozen: AtomicBool,
//! }
//!
//! impl Guard for ReadOnlyGuard {
//!     // An admitted request holds nothing. Implement `Permit` to learn how it went.
//!     type Permit = ();
//!
//!     fn admit(&self, request: &RequestHead<'_>, _: Priority) -> Admission<()> {
//!         if self.frozen.load(Relaxed) && !request.method.is_safe() {
//!             let refusal = Refusal::new(Reason::AtCapacity, Duration::from_secs(60));
//!             return Admission::Refuse(refusal.into());
//!         }
//!         Admission::Admit(())
//!     }
//! }
//!
//! guard_layer! {
//!     /// Refuses writes during maintenance.
//!     pub struct ReadOnlyLayer(ReadOnlyGuard);
//!     /// A service behind a [`ReadOnlyLayer`].
//!     pub struct ReadOnly<S>;
//!     /// Controls a running [`ReadOnlyLayer`].
//!     pub struct ReadOnlyHandle;
//! }
//!
//! impl ReadOnlyHandle {
//!     pub fn freeze(&self, frozen: bool) {
//!         self.frozen.store(frozen, Relaxed);
//!     }
//! }
//!
//! #[derive(Default)]
//! pub struct ReadOnlyBuilder {
//!     settings: CommonSettings,
//! }
//!
//! impl ReadOnlyBuilder {
//!     common_settings!();
//!
//!     pub fn build(self) -> Result<ReadOnlyLayer, BuildError> {
//!         let kind = LayerKind::Custom("read_only");
//!         self.settings.build(kind, |_| Ok(ReadOnlyGuard::default())).map(ReadOnlyLayer)
//!     }
//! }
//!
//! # use axum::{Router, body::Body, http::Request, routing::post};
//! # use tower::ServiceExt;
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let layer = ReadOnlyBuilder::default().name("maintenance").build()?;
//! let app = Router::new().route("/orders", post("Thanks")).layer(layer.clone());
//!
//! layer.handle().freeze(true);
//! let response = app.oneshot(Request::post("/orders").body(Body::empty())?).await?;
//! assert_eq!(response.status(), 503);
//! assert_eq!(layer.handle().stats().refused, 1);
//! # Ok(())
//! # }
//! ```
//!
//! A guard that makes requests queue returns [`Admission::Wait`] with a future. One that keeps state
//! for each caller takes a [`Key`](crate::key::Key), and files that state under its [`KeyId`].

pub use tower_weir_core::key::KeyId;
pub use tower_weir_core::{
    Admission, AsClassifiedErrors, AsErrors, AsHttpErrors, AsResponses, CommonSettings, Direction,
    Guard, Guarded, Handle, HasHandle, LayerKind, Mode, Nanos, Pace, Pacers, Permit, RefusalParts,
    RefusalResponse, Reporter, RequestHead, ResponseBody, ResponseFuture, Stopwatch, Upload, Wait,
    common_settings, guard_layer,
};
