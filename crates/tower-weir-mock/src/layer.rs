//! A mock in front of a real client or server.

use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response};
use http_body::Body;
use tower_layer::Layer;
use tower_service::Service;

use crate::body::BoxError;
use crate::mock::BoxFuture;
use crate::snapshot::Dispatch;
use crate::{Mock, MockBody, cors};

type Predicate = dyn Fn(&Parts) -> bool + Send + Sync;

/// Answers the calls that a [`Mock`] matches, and passes the rest to the inner service.
///
/// The inner service takes a [`MockBody`], which replays whatever was read to match a rule.
///
/// ```
/// # use std::convert::Infallible;
/// # use tower_weir_mock::{Mock, MockBody, MockLayer};
/// use http::{Request, Response};
/// use tower::{ServiceBuilder, ServiceExt};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let mock = Mock::from_rules("[[mock]]\npath = '/charges'\nrespond.status = 402")?;
/// let service = ServiceBuilder::new().layer(MockLayer::new(mock)).service_fn(
///     |_: Request<MockBody<String>>| async { Ok::<_, Infallible>(Response::new(String::new())) },
/// );
/// for (path, status) in [("/charges", 402), ("/anything-else", 200)] {
///     let request = Request::post(path).body(String::new())?;
///     assert_eq!(service.clone().oneshot(request).await?.status(), status);
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct MockLayer {
    mock: Mock,
    skip: Option<Arc<Predicate>>,
}

impl MockLayer {
    /// A layer that answers from `mock`.
    pub fn new(mock: Mock) -> Self {
        Self { mock, skip: None }
    }

    /// Passes these requests through even if the mock matches them, such as calls to other hosts.
    #[must_use]
    pub fn skip(self, predicate: impl Fn(&Parts) -> bool + Send + Sync + 'static) -> Self {
        Self { skip: Some(Arc::new(predicate)), ..self }
    }
}

impl<S> Layer<S> for MockLayer {
    type Service = MockService<S>;

    fn layer(&self, inner: S) -> MockService<S> {
        MockService { layer: self.clone(), inner }
    }
}

impl fmt::Debug for MockLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MockLayer").finish_non_exhaustive()
    }
}

/// The service that [`MockLayer`] makes.
#[derive(Clone, Debug)]
pub struct MockService<S> {
    layer: MockLayer,
    inner: S,
}

impl<S, B, R> Service<Request<B>> for MockService<S>
where
    S: Service<Request<MockBody<B>>, Response = Response<R>, Future: Send> + Clone + Send + 'static,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin + Send + 'static,
    R: Send,
{
    type Response = Response<MockBody<R>>;
    type Error = S::Error;
    type Future = BoxFuture<Result<Self::Response, S::Error>>;

    /// A mocked call must not wait for a server that may not exist, so a call that passes through
    /// readies the inner service itself.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (head, body) = request.into_parts();
        // Approving a preflight for a call that is then skipped would open the real service.
        let is_skipped = self.layer.skip.as_ref().is_some_and(|skip| {
            skip(&head) || cors::preflighted_request(&head).is_some_and(|asked| skip(&asked))
        });
        let request = Request::from_parts(head, body);
        let snapshot = self.layer.mock.snapshot();
        let mut inner = self.inner.clone();
        Box::pin(async move {
            let request = match is_skipped {
                true => request.map(MockBody::wrap),
                false => match snapshot.dispatch(request).await {
                    Dispatch::Answered(answer) => return Ok(answer),
                    Dispatch::Unmatched(request) => request,
                },
            };
            poll_fn(|cx| inner.poll_ready(cx)).await?;
            Ok(inner.call(request).await?.map(MockBody::wrap))
        })
    }
}
