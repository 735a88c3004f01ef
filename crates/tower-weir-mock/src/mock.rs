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
use tower_weir_config::{Located, MockSource, PolicyError, PolicyFile, Route, Watcher};

use crate::body::BoxError;
use crate::error::Cause;
use crate::snapshot::{Dispatch, Snapshot};
use crate::{MockBody, MockBuilder, MockCall, MockError};

pub(crate) type BoxFuture<T> = Pin<Box<dyn Future<Output = T> + Send>>;

/// A service that answers from an API description, from rules, or from rules over a description.
///
/// A request that matches nothing gets a 404 that names the nearest miss. To pass such requests
/// on, use [`MockLayer`](crate::MockLayer). Clones share their calls and their state.
///
/// ```
/// # use tower_weir_mock::Mock;
/// # use tower::ServiceExt;
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let mock = Mock::from_rules(r#"
///     [[mock]]
///     path = "/jobs/{id}"
///     respond = [{ status = 202 }, { json = { state = "done" } }]
/// "#)?;
/// for status in [202, 200, 200] {
///     let request = http::Request::get("/jobs/7").body(String::new())?;
///     assert_eq!(mock.clone().oneshot(request).await?.status(), status);
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Mock {
    pub(crate) snapshot: Arc<ArcSwap<Snapshot>>,
    /// Stops the watching when the last clone is dropped.
    pub(crate) watcher: Option<Arc<Watcher>>,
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
    #[doc(hidden)]
    pub fn from_policy(source: &MockSource, policy: &PolicyFile) -> Result<Self, MockError> {
        MockBuilder::for_policy(source, policy).build()
    }

    /// Answers every request as the `respond` of this route of `policy` says.
    #[doc(hidden)]
    pub fn from_respond(route: &Located<Route>, policy: &PolicyFile) -> Result<Self, PolicyError> {
        MockBuilder::for_respond(route, &policy.source).build().map_err(|error| match error.0 {
            Cause::Policy(error) => error,
            Cause::Other(cause) => policy.source.error_in(route, "respond", cause),
        })
    }

    /// What a mock made by [`from_respond`](Self::from_respond) answers, if that can never vary.
    #[doc(hidden)]
    pub fn constant_response(&self) -> Option<Response<Bytes>> {
        self.snapshot().rules.constant().filter(|_| self.watcher.is_none()).cloned()
    }

    /// The latest 1,000 calls, oldest first. CORS preflights are left out, and so are the calls
    /// that a [`MockLayer`](crate::MockLayer) passes through.
    ///
    /// ```
    /// # use tower_weir_mock::Mock;
    /// # use tower::ServiceExt;
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let mock = Mock::from_rules("[[mock]]\npath = '/charges'\nrespond.status = 201")?;
    /// let request = http::Request::post("/charges").header("authorization", "Bearer s3cret");
    /// mock.clone().oneshot(request.body(String::from("amount=5"))?).await?;
    ///
    /// let call = mock.calls().into_iter().find(|call| call.path == "/charges").unwrap();
    /// assert_eq!(call.body, "amount=5");
    /// assert_eq!(call.headers["authorization"], "Bearer ***");
    ///
    /// mock.reset();
    /// assert!(mock.calls().is_empty());
    /// # Ok(())
    /// # }
    /// ```
    pub fn calls(&self) -> Vec<MockCall> {
        self.snapshot().calls()
    }

    /// Forgets the calls and all that was created, and starts every sequence again.
    pub fn reset(&self) {
        self.snapshot().reset();
    }

    /// What it answers, such as `GET /pets/{id}`: the rules, then the description's operations.
    pub fn routes(&self) -> Vec<String> {
        self.snapshot().routes()
    }

    /// The flaws of the description, each with the operation that it is in.
    pub fn warnings(&self) -> Vec<String> {
        self.snapshot().warnings()
    }

    pub(crate) fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.load_full()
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
        let snapshot = self.snapshot();
        Box::pin(async move {
            Ok(match snapshot.dispatch(request).await {
                Dispatch::Answered(response) => response,
                Dispatch::Unmatched(request) => snapshot.explain_miss(request).await,
            })
        })
    }
}

impl fmt::Debug for Mock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mock").finish_non_exhaustive()
    }
}
