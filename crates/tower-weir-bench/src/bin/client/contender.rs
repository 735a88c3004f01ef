//! The ways to retry that are compared, each around reqwest with a server in memory behind it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use backon::{ExponentialBuilder, Retryable};
use futures_util::future::BoxFuture;
use http::{Extensions, Request, Response, StatusCode};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Middleware, Next};
use reqwest_retry::RetryTransientMiddleware;
use reqwest_retry::policies::ExponentialBackoff;
use tokio::time::{Sleep, sleep};
use tower::retry::budget::{Budget, TpsBudget};
use tower::retry::{Policy, Retry};
use tower::util::BoxCloneSyncService;
use tower::{ServiceExt, service_fn};
use tower_weir::{ClientLayer, Deadline, RetryLayer};

pub(crate) type Server = BoxCloneSyncService<Request<Body>, Response<Body>, Infallible>;

/// Makes one call, and gives the status that it ends with.
pub(crate) type Client = Arc<dyn Fn() -> BoxFuture<'static, StatusCode> + Send + Sync>;

pub(crate) const URL: &str = "http://api.test/items/7";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Contender {
    ClientLayer,
    /// With a second copy of a call that has taken this long.
    Hedging(Duration),
    RetryLayer,
    ReqwestRetry,
    Backon,
    TowerRetry,
}

impl Contender {
    pub(crate) const COMPARED: [Self; 5] =
        [Self::ClientLayer, Self::RetryLayer, Self::ReqwestRetry, Self::Backon, Self::TowerRetry];

    pub(crate) fn client(self, server: Server) -> Client {
        let builder = ClientBuilder::new(reqwest::Client::new());
        let ours = ClientLayer::builder().propagate_to(["api.test"]);
        let builder = match self {
            Self::ClientLayer => builder.with(ours.build().unwrap()),
            Self::Hedging(delay) => {
                builder.with(ours.retry(|it| it.hedge_after(delay)).build().unwrap())
            }
            Self::RetryLayer => builder.with(RetryLayer::new()),
            Self::ReqwestRetry => builder.with(reqwest_retry()),
            Self::Backon | Self::TowerRetry => builder,
        };
        let client = builder.with(InMemory(server)).build();
        let policy = WithBudget::default();
        Arc::new(move || {
            let client = client.clone();
            let policy = policy.clone();
            Box::pin(async move {
                let once = || get(&client);
                let result = match self {
                    Self::Backon => once.retry(ExponentialBuilder::new().with_jitter()).await,
                    Self::TowerRetry => {
                        Retry::new(policy, service_fn(|()| once())).oneshot(()).await
                    }
                    _ => once().await,
                };
                result.unwrap_or_else(|status| status)
            })
        })
    }
}

/// As its README sets it up.
pub(crate) fn reqwest_retry() -> impl Middleware {
    RetryTransientMiddleware::new_with_policy(
        ExponentialBackoff::builder().build_with_max_retries(3),
    )
}

async fn get(client: &ClientWithMiddleware) -> Result<StatusCode, StatusCode> {
    let status = client.get(URL).send().await.map_or(StatusCode::BAD_GATEWAY, |it| it.status());
    if status.is_success() { Ok(status) } else { Err(status) }
}

/// Takes the network's place, so that cases can run in virtual time.
struct InMemory(Server);

#[async_trait::async_trait]
impl Middleware for InMemory {
    async fn handle(
        &self,
        request: reqwest::Request,
        _: &mut Extensions,
        _: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        let mut sent = Request::new(Body::empty());
        *sent.headers_mut() = request.headers().clone();
        // As over a network, the server gets only the fields, and the client only the head.
        let Ok(response) = Deadline::detach(self.0.clone().oneshot(sent)).await;
        let (mut head, _) = response.into_parts();
        head.extensions.clear();
        Ok(Response::from_parts(head, "").into())
    }
}

/// tower has no policy of its own. This one has three tries, backoff and its default budget.
#[derive(Clone, Default)]
pub(crate) struct WithBudget {
    budget: Arc<TpsBudget>,
    retries: u32,
}

impl<Req: Clone, Res, E> Policy<Req, Res, E> for WithBudget {
    type Future = Sleep;

    fn retry(&mut self, _: &mut Req, result: &mut Result<Res, E>) -> Option<Sleep> {
        if result.is_ok() {
            self.budget.deposit();
            return None;
        }
        self.retries += 1;
        let pause = Duration::from_millis(50 << self.retries).mul_f64(fastrand::f64());
        (self.retries < 3 && self.budget.withdraw()).then(|| sleep(pause))
    }

    fn clone_request(&mut self, request: &Req) -> Option<Req> {
        Some(request.clone())
    }
}
