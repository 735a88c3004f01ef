//! The layers that are compared.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response, StatusCode};
use http_body_util::Empty;
use little_loadshedder::LoadShedResponse;
use tower::util::BoxCloneService;
use tower::{Layer, ServiceExt, service_fn};
use tower_weir::{Clock, ConcurrencyLayer, LoadShedLayer, Priority, key};

use super::server::Server;
use super::traffic::Job;

const REFUSED: StatusCode = StatusCode::SERVICE_UNAVAILABLE;

pub(crate) type Guarded = BoxCloneService<Request<Job>, StatusCode, Infallible>;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Contender {
    Weir,
    Nothing,
    Fixed(usize),
    /// Told to aim for three times the mean service time.
    LittleLoadshedder,
    /// tower-acc's, behind tower's `LoadShed`.
    Gradient2,
}

impl Contender {
    /// The peers read the system's clock.
    pub(crate) fn needs_real_time(self) -> bool {
        matches!(self, Self::LittleLoadshedder | Self::Gradient2)
    }

    pub(crate) fn guard(self, server: Arc<Server>, service_time: f64) -> Guarded {
        let inner = service_fn(move |request: Request<Job>| {
            let server = server.clone();
            async move {
                let mut response = Response::new(Empty::<Bytes>::new());
                *response.status_mut() = server.answer(request.into_body()).await;
                Ok::<_, Infallible>(response)
            }
        });
        match self {
            Self::Weir => weir().layer(inner).map_response(status).boxed_clone(),
            Self::Nothing => inner.map_response(status).boxed_clone(),
            Self::Fixed(max) => {
                ConcurrencyLayer::new(max).layer(inner).map_response(status).boxed_clone()
            }
            Self::LittleLoadshedder => {
                let target = Duration::from_secs_f64(3.0 * service_time);
                let outcome = |response| match response {
                    LoadShedResponse::Inner(response) => status(response),
                    LoadShedResponse::Overload => REFUSED,
                };
                little_loadshedder::LoadShed::new(inner, 0.01, target)
                    .map_response(outcome)
                    .boxed_clone()
            }
            Self::Gradient2 => {
                let limited =
                    tower_acc::ConcurrencyLimit::new(inner, tower_acc::Gradient2::default());
                let outcome = |result: Result<_, _>| Ok(result.map_or(REFUSED, status));
                let shed = tower::load_shed::LoadShed::new(limited).map_err(drop);
                service_fn(move |request| {
                    futures_util::FutureExt::map(shed.clone().oneshot(request), outcome)
                })
                .boxed_clone()
            }
        }
    }
}

fn weir() -> LoadShedLayer {
    let priority =
        |request: &Parts| if request.uri == "/pay" { Priority::Critical } else { Priority::Normal };
    let builder = LoadShedLayer::builder().priority(priority).tenant(key::header("x-tenant"));
    builder.clock(Clock::tokio()).build().expect("the settings are valid")
}

fn status<B>(response: Response<B>) -> StatusCode {
    response.into_parts().0.status
}
