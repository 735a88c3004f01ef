//! The admin page and its routes.

mod routes;
mod rules;
mod snapshot;

use std::sync::{Arc, LazyLock};

use axum::Router;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use base64::prelude::{BASE64_STANDARD, Engine};
use http::Uri;
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use ring::digest::{SHA256, digest};
use tokio::sync::Mutex;

use self::snapshot::{View, snapshot};
use crate::Monitor;

/// One document that asks only for paths at or below its own, so that it works wherever it is mounted.
struct Page {
    html: String,
    /// Lets the browser run this style and script and nothing else.
    content_policy: String,
}

static PAGE: LazyLock<Page> = LazyLock::new(|| {
    // Browsers hash the text after they have turned CRLF into LF.
    let style =
        concat!(include_str!("../../page/style.css"), include_str!("../../page/operate.css"))
            .replace('\r', "");
    let script = concat!(
        include_str!("../../page/format.js"),
        include_str!("../../page/chart.js"),
        include_str!("../../page/rules.js"),
        include_str!("../../page/routes.js"),
        include_str!("../../page/summary.js"),
        include_str!("../../page/page.js"),
        include_str!("../../page/operate.js"),
    )
    .replace('\r', "");
    let hash = |text: &str| BASE64_STANDARD.encode(digest(&SHA256, text.as_bytes()));
    Page {
        html: include_str!("../../page/index.html")
            .replace("<!-- operate -->", include_str!("../../page/operate.html"))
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
    let page = Renderer::new(monitor.clone());
    let metrics = Renderer::new(monitor);
    let scrape = |it: &Monitor| answer("text/plain; version=0.0.4; charset=utf-8", it.prometheus());
    Router::new()
        .route("/", get(move |uri: Uri| page.write(move |it| page_or_data(it, &uri))))
        .route("/metrics", get(move || metrics.write(scrape)))
}

fn page_or_data(monitor: &Monitor, uri: &Uri) -> Response {
    match View::from_query(uri.query().unwrap_or_default()) {
        Some(view) => {
            let data = monitor.read(|registry| snapshot(registry, &view));
            answer("application/json", data.to_string())
        }
        None => answer("text/html; charset=utf-8", PAGE.html.as_str()),
    }
}

/// Thousands of rules take milliseconds to write out, and no request may wait behind that. So it is
/// done off the runtime, and one answer at a time, which leaves the app its blocking threads.
#[derive(Clone)]
struct Renderer(Arc<Mutex<Monitor>>);

impl Renderer {
    fn new(monitor: Monitor) -> Self {
        Self(Arc::new(Mutex::new(monitor)))
    }

    async fn write(self, write: impl FnOnce(&Monitor) -> Response + Send + 'static) -> Response {
        let monitor = self.0.lock_owned().await;
        let answer = tokio::task::spawn_blocking(move || write(&monitor)).await;
        answer.unwrap_or_else(|_| http::StatusCode::INTERNAL_SERVER_ERROR.into_response())
    }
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

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn answers_are_written_one_at_a_time() {
        let (renderer, busy) = (Renderer::new(Monitor::new()), Arc::new(Mutex::new(())));
        let answer = || {
            let busy = busy.clone();
            renderer.clone().write(move |_| {
                let _alone = busy.try_lock().unwrap();
                std::thread::sleep(Duration::from_millis(50));
                Response::default()
            })
        };
        let (first, second) = tokio::join!(answer(), answer());
        assert_eq!([first.status(), second.status()], [200; 2]);
    }
}
