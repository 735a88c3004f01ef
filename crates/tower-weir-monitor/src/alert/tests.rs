//! Which alerts a subscriber gets, with time counted in ticks.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::TryRecvError;
use tower_weir_core::BreakerState::{self, Closed, HalfOpen, Open};
use tower_weir_core::{
    Admission, AnyHandle, CommonSettings, EventKind, Gauges, Guard, Handle, LayerKind, Priority,
    Reason, Refusal, RouteStatus,
};

use super::{Alert, Subscriber, Webhook, WebhookFormat};
use crate::registry::{GroupId, IN_CODE, Registry};

/// A guard that says whatever the test tells it to.
#[derive(Default)]
struct FakeGuard {
    gauges: Mutex<Gauges>,
}

impl Guard for FakeGuard {
    type Permit = ();

    fn admit(&self, _: &tower_weir_core::RequestHead<'_>, _: Priority) -> Admission<()> {
        Admission::Admit(())
    }

    fn gauges(&self) -> Gauges {
        self.gauges.lock().clone()
    }
}

struct Fixture {
    registry: Mutex<Registry>,
    file: GroupId,
    rules: [Handle<FakeGuard>; 2],
    backlog: Receiver<Alert>,
}

impl Fixture {
    fn new(webhook: Option<Webhook>) -> Self {
        Self::of_kind(LayerKind::CircuitBreaker, webhook)
    }

    fn of_kind(kind: LayerKind, webhook: Option<Webhook>) -> Self {
        let mut registry = Registry::default();
        let rules = ["a", "b"].map(|name| {
            let mut settings = CommonSettings::default();
            settings.name = Some(name.into());
            settings.build(kind, |_| Ok(FakeGuard::default())).unwrap()
        });
        let file = registry.add_group("weir.toml");
        registry.set_rules(file, rules.clone().map(AnyHandle::from).into());
        let (subscriber, backlog) = Subscriber::new(webhook);
        registry.group(IN_CODE).subscribers.push(subscriber);
        Self { registry: registry.into(), file, rules, backlog }
    }

    fn after(&mut self, seconds: usize) -> Vec<String> {
        (0..seconds).for_each(|_| Registry::tick(&self.registry, Duration::from_secs(1)));
        let alerts = std::iter::from_fn(|| self.backlog.try_recv().ok());
        let line = |it: Alert| {
            let route = it.route.as_deref().unwrap_or_default();
            format!("{} {} {}{route}", it.status(), it.condition.as_str(), it.rule)
        };
        alerts.map(line).collect()
    }

    fn stays_quiet(&mut self, seconds: usize) {
        assert_eq!(self.after(seconds), [""; 0]);
    }

    fn traffic(&self, admitted: usize, refused: usize, reason: Reason) {
        let refusals = (0..refused).map(|_| Err(Refusal::without_retry(reason).into()));
        let answers = (0..admitted).map(|_| Ok(())).chain(refusals);
        answers.for_each(|answer| drop(self.rules[0].finish_wait(answer)));
    }

    fn gauges(&self, rule: usize) -> parking_lot::MutexGuard<'_, Gauges> {
        self.rules[rule].gauges.lock()
    }

    fn breaker(&self, route: Option<&str>, to: BreakerState, open_now: u64) {
        self.gauges(0).open_breakers = Some(open_now);
        let route = route.map(Arc::from);
        let event = EventKind::BreakerChanged { route, from: Closed, to, cause: "test" };
        self.rules[0].reporter().emit(event);
    }
}

#[test]
fn a_breaker_that_probes_and_flaps_is_one_alert() {
    let mut fixture = Fixture::new(None);
    fixture.breaker(Some("/pay"), Open, 1);
    assert_eq!(fixture.after(1), ["firing breaker_open a/pay"]);
    for (state, open) in [(HalfOpen, 1), (Open, 1), (HalfOpen, 1), (Closed, 0), (Open, 1)] {
        fixture.breaker(Some("/pay"), state, open);
        fixture.traffic(0, 100, Reason::CircuitOpen);
        fixture.stays_quiet(3);
    }
    fixture.breaker(Some("/pay"), Closed, 0);
    fixture.stays_quiet(4);
    assert_eq!(fixture.after(1), ["resolved breaker_open a/pay"]);
    fixture.stays_quiet(100);
}

#[test]
fn a_breaker_that_opens_and_closes_between_ticks_is_reported() {
    let mut fixture = Fixture::new(None);
    fixture.breaker(None, Open, 1);
    fixture.breaker(None, Closed, 0);
    assert_eq!(fixture.after(10), ["firing breaker_open a", "resolved breaker_open a"]);
}

#[test]
fn one_broken_route_does_not_hide_another() {
    let mut fixture = Fixture::new(None);
    fixture.breaker(Some("/one"), Open, 1);
    assert_eq!(fixture.after(9), ["firing breaker_open a/one"]);
    fixture.breaker(Some("/two"), Open, 2);
    assert_eq!(fixture.after(9), ["firing breaker_open a/two"]);
    fixture.breaker(Some("/one"), Closed, 1);
    assert_eq!(fixture.after(9), ["resolved breaker_open a/one"]);
}

#[test]
fn keyed_breakers_fire_until_the_last_has_closed() {
    let mut fixture = Fixture::new(None);
    fixture.breaker(None, Open, 1);
    fixture.breaker(None, Open, 2);
    fixture.breaker(None, Closed, 1);
    assert_eq!(fixture.after(20), ["firing breaker_open a"]);
    fixture.breaker(None, Closed, 0);
    assert_eq!(fixture.after(20), ["resolved breaker_open a"]);
}

#[test]
fn a_flood_of_routes_gives_few_alerts_and_all_resolve() {
    let mut fixture = Fixture::new(None);
    (1..=10_000).for_each(|n| fixture.breaker(Some(&format!("/{n}")), Open, n));
    assert_eq!(fixture.after(20).len(), 17);
    fixture.gauges(0).open_breakers = Some(0);
    let resolved = fixture.after(20);
    assert_eq!(resolved.iter().filter(|line| line.starts_with("resolved")).count(), 17);
}

#[test]
fn a_breaker_that_opened_before_it_was_watched_fires() {
    let mut fixture = Fixture::new(None);
    fixture.gauges(0).open_breakers = Some(1);
    assert_eq!(fixture.after(2), ["firing breaker_open a"]);
}

#[test]
fn refusals_fire_above_the_share_and_do_not_flap_around_it() {
    let mut fixture = Fixture::new(None);
    let mut half_a_minute_at = |percent: usize| -> Vec<String> {
        let second = |_| {
            fixture.traffic(100 - percent, percent, Reason::RateLimited);
            fixture.after(1)
        };
        (0..30).flat_map(second).collect()
    };
    assert_eq!(half_a_minute_at(50), [""; 0]);
    assert_eq!(half_a_minute_at(55), ["firing refusing a"]);
    assert_eq!([45, 55, 45].map(&mut half_a_minute_at).concat(), [""; 0]);
    assert_eq!(half_a_minute_at(30), ["resolved refusing a"]);
}

#[test]
fn a_handful_of_requests_does_not_fire_and_silence_resolves() {
    let mut fixture = Fixture::new(None);
    fixture.traffic(0, 9, Reason::RateLimited);
    fixture.stays_quiet(20);
    fixture.traffic(0, 10, Reason::RateLimited);
    assert_eq!(fixture.after(10), ["firing refusing a"]);
    assert_eq!(fixture.after(1), ["resolved refusing a"]);
}

#[test]
fn a_webhook_has_its_own_share() {
    let webhook = Webhook::new("http://127.0.0.1", WebhookFormat::Json).unwrap();
    let mut fixture = Fixture::new(Some(webhook.refused_share(0.1).unwrap()));
    fixture.traffic(80, 20, Reason::QueueFull);
    assert_eq!(fixture.after(1), ["firing refusing a"]);
}

#[test]
fn each_shed_route_is_one_alert_with_the_limit_of_the_moment() {
    let mut fixture = Fixture::of_kind(LayerKind::LoadShed, None);
    let route = |name: &str, state, limit| RouteStatus {
        name: name.into(),
        state,
        cause: "test",
        limit,
        in_flight: 0,
        queued: 0,
        baseline: Duration::ZERO,
    };
    fixture.gauges(0).routes = vec![route("/slow", "shedding", 40), route("/held", "saturated", 9)];
    fixture.traffic(10, 90, Reason::Overloaded);
    assert_eq!(fixture.after(1), ["firing shedding a/slow"]);
    fixture.gauges(0).routes[0].limit = 4;
    fixture.stays_quiet(1);
    let summary =
        |rule: &crate::rule::Rule| rule.conditions.active().next().unwrap().summary.clone();
    let summary = summary(fixture.registry.lock().rules().next().unwrap());
    assert!(summary.starts_with(r#"shedding "/slow" above 4 in flight"#), "{summary}");
    fixture.gauges(0).routes.clear();
    assert_eq!(fixture.after(30), ["resolved shedding a/slow"]);
}

#[test]
fn an_idle_rule_is_seldom_read_and_wakes_at_its_first_request() {
    let mut fixture = Fixture::new(None);
    fixture.stays_quiet(100);
    assert!(fixture.registry.lock().rules().all(|rule| rule.is_dormant()));
    fixture.traffic(0, 100, Reason::RateLimited);
    assert_eq!(fixture.after(1), ["firing refusing a"]);
    assert!(fixture.registry.lock().rules().all(|rule| rule.history.points().count() == 101));
}

#[test]
fn a_rule_in_shadow_mode_wakes_nobody() {
    let mut fixture = Fixture::new(None);
    fixture.rules[0].set_shadow(true);
    fixture.breaker(None, Open, 1);
    fixture.traffic(0, 100, Reason::RateLimited);
    fixture.stays_quiet(20);
}

#[test]
fn an_outage_is_one_alert_for_all_the_rules_that_share_the_store() {
    let mut fixture = Fixture::new(None);
    fixture.gauges(1).store_up = Some(false);
    fixture.rules[1].reporter().emit(EventKind::StoreDown { cause: "timed out".into() });
    assert_eq!(fixture.after(1), ["firing store_down b"]);
    fixture.gauges(0).store_up = Some(false);
    fixture.traffic(0, 100, Reason::StoreUnavailable);
    fixture.gauges(1).store_up = Some(true);
    fixture.stays_quiet(20);
    fixture.gauges(0).store_up = Some(true);
    assert_eq!(fixture.after(20), ["resolved store_down b"]);
}

#[test]
fn failed_reloads_are_one_alert_until_one_succeeds() {
    let mut fixture = Fixture::new(None);
    let failed = EventKind::ReloadFailed { cause: "line 3".into() };
    fixture.registry.lock().report(fixture.file, &failed);
    assert_eq!(fixture.after(1), ["firing reload_failed weir.toml"]);
    fixture.registry.lock().report(fixture.file, &failed);
    fixture.stays_quiet(100);
    fixture.registry.lock().report(fixture.file, &EventKind::Reloaded);
    assert_eq!(fixture.after(1), ["resolved reload_failed weir.toml"]);
}

#[test]
fn an_alert_outlives_a_reload_but_not_its_rule() {
    let mut fixture = Fixture::new(None);
    fixture.breaker(Some("/pay"), Open, 1);
    assert_eq!(fixture.after(1), ["firing breaker_open a/pay"]);
    fixture.registry.lock().set_rules(fixture.file, vec![fixture.rules[0].clone().into()]);
    fixture.stays_quiet(20);
    fixture.registry.lock().set_rules(fixture.file, Vec::new());
    assert_eq!(fixture.after(1), ["resolved breaker_open a/pay"]);
}

#[test]
fn a_reload_names_only_what_changed_and_in_the_order_of_the_file() {
    let fixture = Fixture::new(None);
    let [a, b] = fixture.rules.clone().map(AnyHandle::from);
    let reload = |layers: &[&AnyHandle]| {
        let mut registry = fixture.registry.lock();
        registry.set_rules(fixture.file, layers.iter().copied().cloned().collect());
        registry.report(fixture.file, &EventKind::Reloaded);
        registry.event_log.newest_first().remove(0).text
    };
    assert_eq!(reload(&[&a, &b, &a]), "reloaded");
    assert_eq!(reload(&[]), "reloaded: removed a, b");
    assert_eq!(reload(&[&b, &a]), "reloaded: added b, a");
    assert_eq!(reload(&[]), "reloaded: removed b, a");
    fixture.registry.lock().watch(a.clone());
    assert_eq!(reload(&[&a]), "reloaded");
    // The names of changes that are never reported do not pile up.
    fixture.registry.lock().set_rules(fixture.file, vec![b.clone()]);
    assert_eq!(reload(&[]), "reloaded: removed b");
}

#[test]
fn only_alertmanager_is_reminded() {
    for (format, times) in [(WebhookFormat::Alertmanager, 6), (WebhookFormat::Slack, 1)] {
        let mut fixture = Fixture::new(Webhook::new("http://127.0.0.1", format).ok());
        fixture.breaker(None, Open, 1);
        assert_eq!(fixture.after(300), vec!["firing breaker_open a"; times]);
    }
}

#[test]
fn a_subscriber_that_never_reads_keeps_only_the_newest_alerts() {
    let mut fixture = Fixture::new(None);
    for _ in 0..1_000 {
        fixture
            .registry
            .lock()
            .report(fixture.file, &EventKind::ReloadFailed { cause: String::new() });
        fixture.registry.lock().report(fixture.file, &EventKind::Reloaded);
        (0..2).for_each(|_| Registry::tick(&fixture.registry, Duration::from_secs(1)));
    }
    assert_eq!(fixture.backlog.try_recv(), Err(TryRecvError::Lagged(2_000 - 1_024)));
    assert_eq!(fixture.after(0).last().unwrap(), "resolved reload_failed weir.toml");
}
