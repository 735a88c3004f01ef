//! The mock as a service.

use std::convert::Infallible;
use std::fmt;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use arc_swap::ArcSwap;
use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use tower_service::Service;
use tower_weir_config::{MockSource, PolicyFile, Watcher};

use crate::body::BoxError;
use crate::script::{Played, Script};
use crate::{MockBody, MockBuilder, MockError};

pub(crate) type BoxFuture<T> = Pin<Box<dyn Future<Output = T> + Send>>;

/// A service that answers from an API description, from rules, or from rules over a description.
///
/// A request that matches nothing gets a 404 that names the nearest miss. To pass such requests
/// on, use [`MockLayer`](crate::MockLayer). Clones are one mock.
#[derive(Clone)]
pub struct Mock {
    pub(crate) script: Arc<ArcSwap<Script>>,
    pub(crate) _watcher: Option<Arc<Watcher>>,
}

impl Mock {
    /// A mock of the description in this file, or of the rules if its name ends in `.toml`.
    pub fn open(path: impl Into<PathBuf>) -> Result<Self, MockError> {
        Self::builder().file(path).build()
    }

    /// A mock with other than the default settings.
    pub fn builder() -> MockBuilder {
        MockBuilder::default()
    }

    /// A mock of these `[[mock]]` rules.
    pub fn from_rules(text: impl Into<String>) -> Result<Self, MockError> {
        Self::builder().rules(text).build()
    }

    /// The mock that a route of `policy` names, under the policy's rules.
    pub fn from_policy(source: &MockSource, policy: &PolicyFile) -> Result<Self, MockError> {
        MockBuilder::for_route(source, policy).build()
    }

    /// What it answers, such as `GET /pets/{id}`: the rules, then the description's operations.
    pub fn routes(&self) -> Vec<String> {
        self.script().routes()
    }

    /// The flaws of the description, each with the operation that it is in.
    pub fn warnings(&self) -> Vec<String> {
        self.script().warnings()
    }

    pub(crate) fn script(&self) -> Arc<Script> {
        self.script.load_full()
    }
}

impl<B> Service<Request<B>> for Mock
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin + Send + 'static,
{
    type Response = Response<MockBody>;
    type Error = Infallible;
    type Future = BoxFuture<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let script = self.script();
        Box::pin(async move {
            Ok(match script.play(request).await {
                Played::Answered(response) => response,
                Played::Missed(request) => script.miss(request).await,
            })
        })
    }
}

impl fmt::Debug for Mock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mock").finish_non_exhaustive()
    }
}
