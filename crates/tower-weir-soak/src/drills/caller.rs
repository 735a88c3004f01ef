//! One key under one rule: its requests, and what an operator can ask and do about it.

use axum::BoxError;
use axum::body::{Body, Bytes};
use axum::http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Collected};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde_json::Value;

use super::{Upset, Verdict, wait_for};
use crate::calls::Http;
use crate::gateway::Gateway;
use crate::patience::unless_hung;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Answer {
    Admitted,
    RateLimited,
    Blocked,
    /// The rule refuses while Redis is away.
    Unavailable,
}

pub(super) struct Caller {
    pub(super) rule: &'static str,
    pub(super) key: String,
    http: Http,
}

impl Caller {
    /// With a key that nobody has used.
    pub(super) fn new(rule: &'static str) -> Self {
        let http = Client::builder(TokioExecutor::new()).http2_only(true).build_http();
        Self { rule, key: format!("caller-{:x}", fastrand::u64(..)), http }
    }

    /// The whole response, or `None` if it broke off.
    pub(super) async fn get(
        &self,
        gateway: &Gateway,
        path: &str,
    ) -> Verdict<Option<Response<Collected<Bytes>>>> {
        let exchange = async {
            let request = Request::get(format!("http://{}{path}", gateway.address))
                .header("x-user", &self.key)
                .header("te", "trailers");
            let (head, body) = self.http.request(request.body(Body::empty())?).await?.into_parts();
            Ok::<_, BoxError>(Response::from_parts(head, body.collect().await?))
        };
        let response = unless_hung(exchange).await;
        response.map(Result::ok).ok_or_else(|| Upset::Broken(format!("{path} hung")))
    }

    /// Sends a request to the rule's route, which has no upstream.
    pub(super) async fn knock(&self, gateway: &Gateway) -> Verdict<Answer> {
        let response = self.get(gateway, &format!("/limited/{}", self.rule)).await?;
        let response = response.ok_or_else(|| Upset::Broken("an answer broke off".into()))?;
        let (head, body) = response.into_parts();
        let body = body.to_bytes();
        let body = String::from_utf8_lossy(&body);
        match head.status {
            StatusCode::OK => Ok(Answer::Admitted),
            StatusCode::TOO_MANY_REQUESTS if body.contains("is blocked") => Ok(Answer::Blocked),
            StatusCode::TOO_MANY_REQUESTS => Ok(Answer::RateLimited),
            StatusCode::SERVICE_UNAVAILABLE => Ok(Answer::Unavailable),
            status => Err(Upset::Broken(format!("the status was {status}"))),
        }
    }

    /// Runs `weir COMMAND RULE KEY OPTIONS` until it succeeds, as `usage` does not in an outage.
    pub(super) async fn operate(
        &self,
        gateway: &Gateway,
        command: &str,
        options: &[&str],
    ) -> Verdict<Value> {
        let arguments = [&[command, self.rule, &self.key], options].concat();
        wait_for(&format!("weir {command}"), async || gateway.operate(&arguments).await).await
    }

    /// What `weir top` says of the rule, which is `null` if it is not listed.
    pub(super) async fn top(&self, gateway: &Gateway) -> Option<Value> {
        let top = gateway.operate(&["top"]).await?;
        Some(entry_with(&top["rules"], "rule", &self.rule.into()).clone())
    }
}

/// The entry of a JSON list that has this member, or `null`.
pub(super) fn entry_with<'a>(list: &'a Value, member: &str, value: &Value) -> &'a Value {
    let mut entries = list.as_array().into_iter().flatten();
    entries.find(|entry| entry[member] == *value).unwrap_or(&Value::Null)
}
