//! A callback or a webhook, and the alerts that it has been sent.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;

use tokio::runtime;
use tokio::sync::broadcast::{self, error::RecvError};
use tokio::task::JoinSet;

use super::candidates::{AlertId, Candidates};
use super::{Alert, Webhook, WebhookFormat, delivery};
use crate::event_log::EventLog;

/// The alerts that wait for a slow receiver. Beyond this, the oldest are dropped.
const MAX_BACKLOG: usize = 1_024;
/// Alertmanager resolves an alert that is not sent again, by default after five minutes.
const REPEAT_EVERY_TICKS: u64 = 60;

pub(crate) struct Subscriber {
    webhook: Option<Webhook>,
    firing: BTreeMap<AlertId, Alert>,
    outbox: broadcast::Sender<Alert>,
    ticks: u64,
    /// Aborted when the subscriber is dropped, so that a removed webhook is not retried.
    delivery: JoinSet<()>,
}

impl Subscriber {
    pub(super) fn new(webhook: Option<Webhook>) -> (Self, broadcast::Receiver<Alert>) {
        let (outbox, backlog) = broadcast::channel(MAX_BACKLOG);
        (
            Self { webhook, firing: BTreeMap::new(), outbox, ticks: 0, delivery: JoinSet::new() },
            backlog,
        )
    }

    pub(crate) fn callback(
        mut callback: impl FnMut(&Alert) + Send + 'static,
        event_log: Arc<EventLog>,
    ) -> Self {
        let (subscriber, mut backlog) = Self::new(None);
        let apps_runtime = runtime::Handle::try_current();
        thread::spawn(move || {
            let _entered = apps_runtime.as_ref().map(runtime::Handle::enter);
            let lose = |count, cause| event_log.lose_alerts(count, "a callback", cause);
            loop {
                match backlog.blocking_recv() {
                    Ok(alert) => catch_unwind(AssertUnwindSafe(|| callback(&alert)))
                        .unwrap_or_else(|_| lose(1, "it panicked")),
                    Err(RecvError::Lagged(count)) => lose(count, delivery::TOO_SLOW),
                    Err(RecvError::Closed) => return,
                }
            }
        });
        subscriber
    }

    pub(crate) fn webhook(
        webhook: Webhook,
        event_log: Arc<EventLog>,
        runtime: &runtime::Handle,
    ) -> Self {
        let (mut subscriber, backlog) = Self::new(Some(webhook.clone()));
        let deliver = async move {
            delivery::run(backlog, webhook.format, |body| webhook.post(body), &event_log).await;
        };
        subscriber.delivery.spawn_on(deliver, runtime);
        subscriber
    }

    pub(crate) fn posts_to(&self, webhook: &Webhook) -> bool {
        self.webhook.as_ref().is_some_and(|ours| ours.has_receiver_of(webhook))
    }

    pub(crate) fn update(&mut self, webhook: Webhook) {
        self.webhook = Some(webhook);
    }

    pub(crate) fn tick(&mut self, candidates: &Candidates, default_share: f64) {
        let webhook = self.webhook.as_ref();
        let threshold = webhook.and_then(|it| it.refused_share).unwrap_or(default_share);
        self.ticks += 1;
        let repeats = self.ticks.is_multiple_of(REPEAT_EVERY_TICKS)
            && webhook.is_some_and(|it| it.format == WebhookFormat::Alertmanager);
        // Sending fails only once the receiving end is gone, with the monitor.
        let send = |alert| drop(self.outbox.send(alert));

        self.firing.retain(|identity, alert| {
            let holds = candidates.all.get(identity).is_some_and(|it| it.holds(threshold, true));
            let resolved_at = (!holds).then(|| candidates.at.max(alert.started_at));
            if !holds || repeats {
                send(Alert { resolved_at, ..alert.clone() });
            }
            holds
        });
        for (identity, candidate) in &candidates.all {
            if !self.firing.contains_key(identity) && candidate.holds(threshold, false) {
                self.firing.insert(identity.clone(), candidate.alert.clone());
                send(candidate.alert.clone());
            }
        }
    }
}
