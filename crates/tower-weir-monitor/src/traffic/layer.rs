//! The layer that meters an app's routes.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use arc_swap::ArcSwap;
use axum::extract::MatchedPath;
use http::{Request, Response};
use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;
use tower_weir_core::key::{RouteName, endpoint_of};

use super::meter::{Ending, Meter};
use super::{MeteredBody, Timer};

/// Routes past this many, or with longer names than this, are counted with those that have none.
const MAX_ROUTES: usize = 1_000;
const MAX_NAME_LEN: usize = 200;

/// The meters of an app's routes. Each is made at its route's first request.
#[derive(Debug)]
pub(crate) struct AppRoutes {
    named: ArcSwap<HashMap<Arc<str>, Arc<Meter>>>,
    other: Arc<Meter>,
}

impl Default for AppRoutes {
    fn default() -> Self {
        Self { named: ArcSwap::default(), other: Meter::new("(other)".into(), None) }
    }
}

impl AppRoutes {
    pub(crate) fn meters(&self) -> Vec<Arc<Meter>> {
        let other = Some(&self.other).filter(|other| other.is_used());
        self.named.load().values().chain(other).cloned().collect()
    }

    fn start<B>(self: &Arc<Self>, request: &Request<B>) -> Timer {
        let Some(name) = endpoint_of(request).filter(|name| name.len() <= MAX_NAME_LEN) else {
            return Timer::start(self.other.clone());
        };
        if let Some(meter) = self.named.load().get(name) {
            return Timer::start(meter.clone());
        }
        let extensions = request.extensions();
        let is_routed = extensions.get::<MatchedPath>().is_some_and(|it| it.as_str() == name)
            || extensions.get::<RouteName>().is_some();
        if is_routed {
            return Timer::start(self.add(name));
        }
        // The name is a gRPC method, which gets a meter only once the response shows that it exists.
        let mut timer = Timer::start(self.other.clone());
        timer.new_method = Some(Box::new(NewMethod { name: name.into(), routes: self.clone() }));
        timer
    }

    #[cold]
    fn add(&self, name: &str) -> Arc<Meter> {
        if self.named.load().len() < MAX_ROUTES {
            let name = Arc::<str>::from(name);
            self.named.rcu(|named| {
                let mut named = HashMap::clone(named);
                named.entry(name.clone()).or_insert_with(|| Meter::new(name.clone(), None));
                named
            });
        }
        self.named.load().get(name).unwrap_or(&self.other).clone()
    }
}

/// A gRPC method that has not been seen before. Callers can invent any number of them.
#[derive(Debug)]
pub(super) struct NewMethod {
    name: String,
    routes: Arc<AppRoutes>,
}

impl NewMethod {
    /// Its own meter, if the way that the call ended shows that the service has such a method.
    pub(super) fn meter(self, ending: Ending) -> Option<Arc<Meter>> {
        let has_run = !ending.is_refusal && matches!(ending.status, 200 | 500 | 503 | 504);
        has_run.then(|| self.routes.add(&self.name))
    }
}

/// Counts requests, statuses and latency for each axum route or gRPC method.
/// [`Monitor::layer`](crate::Monitor::layer) makes it.
#[derive(Clone, Debug)]
pub struct TrafficLayer(pub(crate) Arc<AppRoutes>);

impl<S> Layer<S> for TrafficLayer {
    type Service = Traffic<S>;

    fn layer(&self, inner: S) -> Traffic<S> {
        Traffic { inner, routes: self.0.clone() }
    }
}

/// A service behind a [`TrafficLayer`].
#[derive(Clone, Debug)]
pub struct Traffic<S> {
    inner: S,
    routes: Arc<AppRoutes>,
}

impl<S: Service<Request<In>, Response = Response<Out>>, In, Out> Service<Request<In>>
    for Traffic<S>
{
    type Response = Response<MeteredBody<Out>>;
    type Error = S::Error;
    type Future = TrafficFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        TrafficFuture {
            timer: Some(self.routes.start(&request)),
            response: self.inner.call(request),
        }
    }
}

pin_project! {
    /// The future of a response from [`Traffic`].
    #[derive(Debug)]
    pub struct TrafficFuture<F> {
        #[pin]
        response: F,
        timer: Option<Timer>,
    }
}

impl<F: Future<Output = Result<Response<B>, E>>, B, E> Future for TrafficFuture<F> {
    type Output = Result<Response<MeteredBody<B>>, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let result = ready!(this.response.poll(cx));
        let timer = this.timer.take().expect("a future is not polled after it has finished");
        Poll::Ready(match result {
            Ok(response) => Ok(timer.finish(response)),
            Err(error) => {
                timer.fail();
                Err(error)
            }
        })
    }
}
