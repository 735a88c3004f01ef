//! Giving a whole guarded router to `axum::serve`.
//!
//! `axum::serve` takes only axum's own body type. These methods hide `axum::ServiceExt`'s of the
//! same names, and convert the body on the way.

use std::convert::Infallible;

use axum::Router;
use axum::extract::Request;
use axum::extract::connect_info::IntoMakeServiceWithConnectInfo;
use axum::response::IntoResponse;
use axum::routing::IntoMakeService;
use tower_service::Service;

use super::Guarded;

impl<G, S> Guarded<G, S>
where
    Self: Service<Request, Response: IntoResponse, Error = Infallible, Future: Send>,
    Self: Clone + Send + Sync + 'static,
{
    /// What `axum::serve` takes, as `Router::into_make_service` gives.
    pub fn into_make_service(self) -> IntoMakeService<Router> {
        Router::new().fallback_service(self).into_make_service()
    }

    /// The same, with the client's address in each request when `C` is `SocketAddr`.
    pub fn into_make_service_with_connect_info<C>(
        self,
    ) -> IntoMakeServiceWithConnectInfo<Router, C> {
        Router::new().fallback_service(self).into_make_service_with_connect_info()
    }
}
