//! The bodies that webhooks take.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use serde_json::{Value, json};

use super::Alert;
use crate::HOST;

/// What a [`Webhook`](crate::Webhook) is sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WebhookFormat {
    /// One JSON object for each alert.
    #[default]
    Json,
    /// Prometheus Alertmanager's API, version 2.
    Alertmanager,
    /// A message for a Slack incoming webhook.
    Slack,
}

impl WebhookFormat {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Json => "JSON",
            Self::Alertmanager => "Alertmanager",
            Self::Slack => "Slack",
        }
    }

    pub(super) fn alerts_per_post(self) -> usize {
        match self {
            Self::Json => 1,
            Self::Alertmanager => 64,
            Self::Slack => 20,
        }
    }

    pub(super) fn pause_between_posts(self) -> Duration {
        if self == Self::Slack { Duration::from_secs(1) } else { Duration::ZERO }
    }

    /// The body for 1 to [`alerts_per_post`](Self::alerts_per_post) alerts.
    pub(super) fn body(self, alerts: &[Alert]) -> Bytes {
        let body = match self {
            Self::Json => plain(&alerts[0]),
            Self::Alertmanager => alerts.iter().map(alertmanager).collect(),
            Self::Slack => json!({ "text": Vec::from_iter(alerts.iter().map(slack)).join("\n") }),
        };
        body.to_string().into()
    }
}

fn plain(alert: &Alert) -> Value {
    json!({
        "status": alert.status(),
        "alert": alert.condition.as_str(),
        "rule": alert.rule,
        "kind": alert.kind,
        "route": alert.route,
        "instance": *HOST,
        "summary": alert.summary,
        "started_at": timestamp(alert.started_at),
        "resolved_at": alert.resolved_at.map(timestamp),
    })
}

fn alertmanager(alert: &Alert) -> Value {
    let mut body = json!({
        // The labels are the identity. Without the host, one instance would resolve another's.
        "labels": {
            "alertname": alert.condition.names().1,
            "rule": alert.rule,
            "kind": alert.kind,
            "instance": *HOST,
        },
        "annotations": { "summary": alert.summary },
        "startsAt": timestamp(alert.started_at),
    });
    if let Some(route) = &alert.route {
        body["labels"]["route"] = json!(route);
    }
    if let Some(resolved_at) = alert.resolved_at {
        body["endsAt"] = json!(timestamp(resolved_at));
    }
    body
}

/// Escaped, so that a route or a file's text cannot make a link or call `<!channel>`.
fn slack(alert: &Alert) -> String {
    let light = if alert.is_firing() { ":red_circle:" } else { ":large_green_circle:" };
    let line = format!("{light} {alert} (on {})", *HOST);
    line.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time.max(SystemTime::UNIX_EPOCH)).to_string()
}
