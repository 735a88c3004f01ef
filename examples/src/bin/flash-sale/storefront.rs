//! The web front end. It calls the shop for each person who comes, and retries what fails.

use std::time::Duration;

use axum::BoxError;
use axum::body::Body;
use axum::http::{Request, Response};
use hyper::body::Incoming;
use hyper_util::client::legacy;
use tokio::time::timeout;
use tower::util::BoxCloneService;
use tower::{Layer, ServiceExt};
use tower_weir::client::destination;
use tower_weir::{BuildError, ClientLayer, key};

use crate::script::PATIENCE;

/// As many as a `ClientLayer` makes.
pub(crate) const TRIES: u32 = 3;
const TRY_TIMEOUT: Duration = Duration::from_millis(500);

pub(crate) type Connection = BoxCloneService<Request<String>, Response<Incoming>, legacy::Error>;

#[derive(Clone)]
pub(crate) enum Storefront {
    /// Tries again at once, whatever went wrong: even a refusal, or a checkout that may have paid.
    RetryLoop,
    /// Retries what is safe, within a budget, and sends less while the shop refuses.
    Layered(ClientLayer),
}

impl Storefront {
    pub(crate) fn layered() -> Result<Self, BuildError> {
        let section = key::from_ref(|request| request.uri.path().split('/').nth(1));
        let layer = ClientLayer::builder()
            .timeout(PATIENCE)
            .try_timeout(TRY_TIMEOUT)
            // Refusals under `/items` must not hold back calls to `/parcels`.
            .key(destination().and(section))
            .build()?;
        Ok(Self::Layered(layer))
    }

    pub(crate) async fn call(
        self,
        shop: Connection,
        request: Request<String>,
    ) -> Result<Response<Body>, BoxError> {
        Ok(match self {
            Self::RetryLoop => retry_loop(shop, request).await?.map(Body::new),
            Self::Layered(layer) => layer.layer(shop).oneshot(request).await?.map(Body::new),
        })
    }
}

async fn retry_loop(
    shop: Connection,
    request: Request<String>,
) -> Result<Response<Incoming>, BoxError> {
    for _ in 1..TRIES {
        if let Ok(Ok(response)) = timeout(TRY_TIMEOUT, shop.clone().oneshot(request.clone())).await
            && response.status().is_success()
        {
            return Ok(response);
        }
    }
    Ok(shop.oneshot(request).await?)
}
