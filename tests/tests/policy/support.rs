//! An app behind a policy, called without a socket.

use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{ConnectInfo, Path};
use axum::response::Response;
use axum::routing::any;
use http::{Request, StatusCode};
use tower::ServiceExt;
use tower_weir::{Clock, PolicyLayer, Refusal};

#[derive(Clone)]
pub(crate) struct App {
    pub(crate) policy: PolicyLayer,
    router: Router,
}

impl App {
    /// Follows tokio's time, which the tests pause.
    pub(crate) fn new(policy: &str) -> Self {
        Self::behind(PolicyLayer::builder().clock(Clock::tokio()).parse(policy).unwrap())
    }

    /// `/status/{code}` answers with that status, `/slow` after a second, and the rest with the
    /// request's body, or `ok`.
    pub(crate) fn behind(policy: PolicyLayer) -> Self {
        let status = |Path(code): Path<u16>| async move {
            (StatusCode::from_u16(code).unwrap(), [("x-cost", "3")], "status")
        };
        let router = Router::new()
            .route("/status/{code}", any(status))
            .route("/slow", any(|| tokio::time::sleep(Duration::from_secs(1))))
            .fallback(|body: String| async { if body.is_empty() { "ok".into() } else { body } })
            .layer(policy.clone());
        Self { policy, router }
    }

    /// Sends `[METHOD] TARGET [name=value]..`, where the name `peer` gives the socket's address.
    /// A `~` in a value is a space.
    pub(crate) async fn send_body(&self, line: &str, body: impl Into<Body>) -> Response {
        let mut words = line.split(' ').peekable();
        let method = words.next_if(|word| !word.starts_with('/')).unwrap_or("GET");
        let mut request = Request::builder().method(method).uri(words.next().unwrap());
        let mut peer = "203.0.113.1";
        for (name, value) in words.map(|word| word.split_once('=').unwrap()) {
            match name {
                "peer" => peer = value,
                _ => request = request.header(name, value.replace('~', " ")),
            }
        }
        let request = request.extension(ConnectInfo(SocketAddr::new(peer.parse().unwrap(), 1)));
        self.router.clone().oneshot(request.body(body.into()).unwrap()).await.unwrap()
    }

    pub(crate) async fn send(&self, line: &str) -> Response {
        self.send_body(line, ()).await
    }

    pub(crate) async fn status(&self, line: &str) -> u16 {
        self.send(line).await.status().as_u16()
    }

    /// Sends each request in turn, and checks its status.
    pub(crate) async fn expect(&self, exchanges: &[(&str, u16)]) {
        for (number, (line, status)) in exchanges.iter().enumerate() {
            assert_eq!(self.status(line).await, *status, "request {number}: {line}");
        }
    }

    /// How many of 100 such requests in a row are not refused.
    pub(crate) async fn admitted(&self, line: &str) -> usize {
        let mut admitted = 0;
        for _ in 0..100 {
            admitted += usize::from(self.refuser(line).await.is_none());
        }
        admitted
    }

    pub(crate) async fn refuser(&self, line: &str) -> Option<String> {
        self.send(line).await.extensions().get::<Refusal>()?.layer().map(str::to_owned)
    }

    pub(crate) fn reload(&self, policy: &str) {
        self.policy.handle().reload(policy).unwrap();
    }
}

/// A table on one line, with `; ` between its keys.
pub(crate) fn table(name: &str, keys: &str) -> String {
    format!("[[{name}]]\n{}\n", keys.replace("; ", "\n"))
}
