//! The admin page and its routes.

mod snapshot;

use std::sync::LazyLock;

use axum::Router;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use base64::prelude::{BASE64_STANDARD, Engine};
use http::Uri;
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use ring::digest::{SHA256, digest};

use self::snapshot::snapshot;
use crate::Monitor;

/// One document that asks only for its own address, so that it works wherever it is mounted.
struct Page {
    html: String,
    /// Lets the browser run this style and script and nothing else.
    content_policy: String,
}

static PAGE: LazyLock<Page> = LazyLock::new(|| {
    // Browsers hash the text after they have turned CRLF into LF.
    let style = include_str!("../../page/style.css").replace('\r', "");
    let script = concat!(
        include_str!("../../page/format.js"),
        include_str!("../../page/chart.js"),
        include_str!("../../page/page.js"),
    )
    .replace('\r', "");
    let hash = |text: &str| BASE64_STANDARD.encode(digest(&SHA256, text.as_bytes()));
    Page {
        html: include_str!("../../page/index.html")
            .replace("<!-- style -->", &format!("<style>{style}</style>"))
            .replace("<!-- script -->", &format!("<script type=\"module\">{script}</script>")),
        content_policy: format!(
            "default-src 'none'; connect-src 'self'; img-src data:; base-uri 'none'; \
             style-src 'sha256-{}'; script-src 'sha256-{}'",
            hash(&style),
            hash(&script),
        ),
    }
});

pub(crate) fn router<S: Clone + Send + Sync + 'static>(monitor: Monitor) -> Router<S> {
    let scraped = monitor.clone();
    let metrics = move || answer("text/plain; version=0.0.4; charset=utf-8", scraped.prometheus());
    Router::new()
        .route("/", get(move |uri: Uri| off_runtime(move || page_or_data(&monitor, &uri))))
        .route("/metrics", get(move || off_runtime(metrics)))
}

fn page_or_data(monitor: &Monitor, uri: &Uri) -> Response {
    let mut query = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    match query.find(|(name, _)| name == "data") {
        Some((_, filter)) => {
            let data = monitor.read(|registry| snapshot(registry, &filter));
            answer("application/json", data.to_string())
        }
        None => answer("text/html; charset=utf-8", PAGE.html.as_str()),
    }
}

/// Thousands of rules take milliseconds to write out, and no request may wait behind that.
async fn off_runtime(work: impl FnOnce() -> Response + Send + 'static) -> Response {
    let answer = tokio::task::spawn_blocking(work).await;
    answer.unwrap_or_else(|_| http::StatusCode::INTERNAL_SERVER_ERROR.into_response())
}

fn answer(content_type: &'static str, body: impl IntoResponse) -> Response {
    let headers = [
        (CONTENT_TYPE, content_type),
        (CACHE_CONTROL, "no-store"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CONTENT_SECURITY_POLICY, &PAGE.content_policy),
    ];
    (headers, body).into_response()
}
