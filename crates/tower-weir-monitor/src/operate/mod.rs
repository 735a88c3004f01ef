//! The JSON API through which the page and the `weir` command see callers and make changes.
//!
//! `docs/operating.md` describes each call.

mod access;
mod actions;
mod top;

use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use http::header::{CACHE_CONTROL, CONTENT_TYPE, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderMap, HeaderValue, StatusCode};
use serde_json::{Value, json};
use tower_weir_core::key::KeyRecord;
use tower_weir_core::{AnyHandle, Problem, Refusal};

use self::access::Access;
pub(crate) use self::access::AdminToken;
use self::actions::Action;
pub(crate) use self::top::{PolicyVersion, most_refused};
use crate::Monitor;

/// Room for a key that is as long as a request's head can be.
const MAX_BODY: usize = 128 << 10;

#[derive(Clone)]
struct Api {
    monitor: Monitor,
    /// Held by the one call that is going through the rules, or through a rule's callers.
    busy: Arc<tokio::sync::Mutex<()>>,
}

pub(crate) fn router<S: Clone + Send + Sync + 'static>(monitor: Monitor) -> Router<S> {
    let top = async |State(api): State<Api>, headers: HeaderMap| respond(api.top(&headers).await);
    let mut router = Router::new().route("/api/top", get(top));
    for (name, action) in Action::ALL {
        let act = async move |State(api): State<Api>, headers: HeaderMap, body: Bytes| {
            respond(api.act(action, &headers, &body).await)
        };
        router = router.route(&format!("/api/{name}"), post(act));
    }
    router.layer(DefaultBodyLimit::max(MAX_BODY)).with_state(Api { monitor, busy: Arc::default() })
}

impl Api {
    fn access(&self, headers: &HeaderMap) -> Result<Access, ApiError> {
        self.monitor.read(|registry| registry.admin_token.clone()).access(headers)
    }

    /// Runs work that may take milliseconds off the app's runtime, and one piece at a time.
    async fn off_runtime<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Monitor) -> T + Send + 'static,
    ) -> Result<T, ApiError> {
        let turn = self.busy.clone().lock_owned().await;
        let monitor = self.monitor.clone();
        let done = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            work(&monitor)
        });
        done.await.map_err(|_| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "it failed"))
    }
}

/// A watched layer, under the name that the monitor gives it.
#[derive(Clone)]
struct NamedRule {
    name: Arc<str>,
    handle: AnyHandle,
}

impl NamedRule {
    fn all(monitor: &Monitor) -> Vec<Self> {
        let named = |rule: &crate::rule::Rule| Self {
            name: rule.name.clone(),
            handle: rule.handle.clone(),
        };
        monitor.read(|registry| registry.rules().map(named).collect())
    }

    fn kind(&self) -> &'static str {
        self.handle.reporter().kind().as_str()
    }

    /// What every answer about this rule starts from.
    fn to_json(&self) -> Value {
        let is_enforced = crate::rule::is_enforced(&self.handle);
        json!({ "rule": &*self.name, "kind": self.kind(), "enforced": is_enforced })
    }
}

/// A key's value, if one with this access may see it.
fn shown_value(rule: &AnyHandle, key: &KeyRecord, access: Access) -> Option<String> {
    let may_see = rule.reveals_keys() || (key.is_address() && access == Access::Admin);
    may_see.then(|| key.to_text())
}

/// The members that name a caller. Requests that lack the key have no fingerprint.
fn caller_json(rule: &AnyHandle, key: &KeyRecord, access: Access) -> Value {
    let fingerprint = || rule.reporter().callers().fingerprint(key).to_string();
    let fingerprint = (!key.is_missing()).then(fingerprint);
    json!({ "fingerprint": fingerprint, "value": shown_value(rule, key, access) })
}

/// The members of two objects.
fn merged(mut first: Value, second: Value) -> Value {
    if let (Some(first), Value::Object(second)) = (first.as_object_mut(), second) {
        first.extend(second);
    }
    first
}

struct ApiError {
    status: StatusCode,
    detail: String,
}

impl ApiError {
    fn new(status: StatusCode, detail: impl std::fmt::Display) -> Self {
        Self { status, detail: crate::truncated(detail) }
    }

    fn bad_request(detail: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }
}

impl From<Refusal> for ApiError {
    fn from(_: Refusal) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "the rule's shared store does not answer")
    }
}

fn respond(result: Result<Value, ApiError>) -> Response {
    let mut response = match result {
        Ok(json) => ([(CONTENT_TYPE, "application/json")], json.to_string()).into_response(),
        Err(error) => Problem::new(error.status, &error.detail).into_response().map(Into::into),
    };
    if response.status() == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
