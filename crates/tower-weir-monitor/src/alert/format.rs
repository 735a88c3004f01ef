//! The bodies that webhooks take.

use std::process;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use serde_json::{Value, json};

use super::{Alert, Condition};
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
        "process": process::id().to_string(),
        "summary": alert.summary,
        "started_at": timestamp(alert.started_at),
        "resolved_at": alert.resolved_at.map(timestamp),
    })
}

fn alertmanager(alert: &Alert) -> Value {
    let mut body = json!({
        // Alertmanager takes alerts with the same labels for one. Without the host and the process,
        // an instance would resolve the alerts of the others.
        "labels": {
            "alertname": alertname(alert.condition),
            "rule": alert.rule,
            "kind": alert.kind,
            "instance": *HOST,
            "process": process::id().to_string(),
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

fn alertname(condition: Condition) -> &'static str {
    match condition {
        Condition::BreakerOpen => "WeirBreakerOpen",
        Condition::Shedding => "WeirShedding",
        Condition::Refusing => "WeirRefusing",
        Condition::StoreDown => "WeirStoreDown",
        Condition::ReloadFailed => "WeirReloadFailed",
        Condition::RouteFailing => "WeirRouteFailing",
    }
}

/// Escaped, so that a route or a file's text cannot make a link or call `<!channel>`.
fn slack(alert: &Alert) -> String {
    let light = if alert.is_firing() { ":red_circle:" } else { ":large_green_circle:" };
    let line = format!("{light} {alert} (on {}, process {})", *HOST, process::id());
    line.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time.max(SystemTime::UNIX_EPOCH)).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_format_tells_the_processes_of_one_host_apart() {
        let alert = Alert {
            condition: Condition::BreakerOpen,
            rule: "payments".into(),
            kind: "circuit_breaker",
            route: None,
            summary: "the breaker is open".into(),
            started_at: SystemTime::now(),
            resolved_at: None,
        };
        let id = process::id().to_string();
        assert_eq!(alertmanager(&alert)["labels"]["process"], id);
        assert_eq!(plain(&alert)["process"], id);
        assert!(slack(&alert).ends_with(&format!("process {id})")));
    }
}
