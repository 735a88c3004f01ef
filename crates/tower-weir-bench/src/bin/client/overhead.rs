//! The time added to a call that succeeds at once.

use std::convert::Infallible;
use std::hint::black_box;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use http::{Extensions, Request, Response};
use http_body_util::Full;
use reqwest_middleware::{ClientBuilder, Middleware, Next};
use tower::retry::Retry;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_weir::{ClientLayer, RetryLayer};
use tower_weir_bench::timing::in_turns;

use crate::contender::{URL, WithBudget, reqwest_retry};

type Message = Request<Full<Bytes>>;

/// Nanoseconds added, in the order of `Contender::COMPARED`, around a tower service and then around
/// reqwest. reqwest-retry does not fit the first.
pub(crate) fn added() -> [[Option<f64>; 5]; 2] {
    let request =
        Request::get(URL).header("accept", "application/json").body(Full::default()).unwrap();
    let bare = service_fn(async |request: Message| {
        black_box(&request);
        Ok::<_, Infallible>(Response::new(Full::<Bytes>::default()))
    });
    let (client_layer, retry_layer) = (ClientLayer::new(), RetryLayer::new());
    let policy = WithBudget::default();
    let backoff = ExponentialBuilder::new().with_jitter();

    let builder = || ClientBuilder::new(reqwest::Client::new());
    let [plain, with_client, with_retry, with_peer] = [
        builder(),
        builder().with(ClientLayer::new()),
        builder().with(RetryLayer::new()),
        builder().with(reqwest_retry()),
    ]
    .map(|builder| builder.with(AnswerAtOnce).build());
    let get = async |client: &reqwest_middleware::ClientWithMiddleware| {
        client.get(URL).header("accept", "application/json").send().await
    };

    let times = in_turns(
        1,
        2_000,
        Duration::from_millis(20),
        &[
            &|_, count| call(count, bare, &request),
            &|_, count| call(count, client_layer.layer(bare), &request),
            &|_, count| call(count, retry_layer.layer(bare), &request),
            // backon is given a closure that makes the request, so it needs no copy of one.
            &|_, count| {
                repeat(count, async || (|| bare.oneshot(request.clone())).retry(backoff).await);
            },
            &|_, count| call(count, Retry::new(policy.clone(), bare), &request),
            &|_, count| repeat(count, async || get(&plain).await),
            &|_, count| repeat(count, async || get(&with_client).await),
            &|_, count| repeat(count, async || get(&with_retry).await),
            &|_, count| repeat(count, async || get(&with_peer).await),
            &|_, count| repeat(count, async || (|| get(&plain)).retry(backoff).await),
            &|_, count| {
                let service = Retry::new(policy.clone(), service_fn(|()| get(&plain)));
                repeat(count, async || service.clone().oneshot(()).await);
            },
        ],
    );
    let over = |bare: usize, piece: usize| Some(times[piece] - times[bare]);
    [[over(0, 1), over(0, 2), None, over(0, 3), over(0, 4)], [6, 7, 8, 9, 10].map(|it| over(5, it))]
}

fn call(count: u64, mut service: impl Service<Message>, request: &Message) {
    repeat(count, async || service.ready().await.ok()?.call(request.clone()).await.ok());
}

fn repeat<T>(count: u64, mut call: impl AsyncFnMut() -> T) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
    runtime.expect("a runtime").block_on(async {
        for _ in 0..count {
            black_box(call().await);
        }
    });
}

struct AnswerAtOnce;

#[async_trait::async_trait]
impl Middleware for AnswerAtOnce {
    async fn handle(
        &self,
        request: reqwest::Request,
        _: &mut Extensions,
        _: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        use reqwest::ResponseBuilderExt;
        Ok(Response::builder()
            .url(request.url().clone())
            .body("")
            .expect("a valid response")
            .into())
    }
}
