//! `[[circuit_breaker]]`.

use tower_weir_breaker::{CircuitBreakerGuard, CircuitBreakerHandle, CircuitBreakerLayer};
use tower_weir_config::{BreakerRule, Classify, Forced, KeyChoice, KeyPart, StatusPattern};
use tower_weir_core::{BreakerState, Outcome, Reply, key};

use super::{Readied, Site, Table};

impl Table for BreakerRule {
    type Guard = CircuitBreakerGuard;

    fn key(&self) -> &[tower_weir_config::KeyChoice] {
        &self.key
    }

    fn second_key(&self) -> &[tower_weir_config::KeyChoice] {
        &self.caller
    }

    fn builder(site: &Site<'_, Self>, old: Option<&CircuitBreakerHandle>) -> Readied<Self::Guard> {
        let table = site.table;
        if table.window.is_some() && table.window_calls.is_some() {
            return Err(site.error("window_calls", "give only one of `window` and `window_calls`"));
        }
        if table.one_for_all && !table.key.is_empty() {
            return Err(site.error("one_for_all", "give only one of `key` and `one_for_all`"));
        }
        let classify = table.classify.as_ref().map(classifier).transpose();
        let builder = given!(
            refusals!(CircuitBreakerLayer::builder(), table),
            consecutive_failures: table.consecutive_failures,
            failure_ratio: table.failure_ratio.map(|share| share.0),
            slow_call: table.slow_call.map(|time| time.0),
            slow_call_ratio: table.slow_call_ratio.map(|share| share.0),
            min_calls: table.min_calls,
            window: table.window.map(|time| time.0),
            window_calls: table.window_calls,
            open_for: table.open_for.map(|time| time.0),
            max_open_for: table.max_open_for.map(|time| time.0),
            probes: table.probes,
            probe_success_ratio: table.probe_success_ratio.map(|share| share.0),
            classify: classify.map_err(|problem| site.error("classify", problem))?,
            max_keys: table.max_keys,
            forced: table.force.map(|forced| match forced {
                Forced::Open => BreakerState::Open,
                Forced::Closed => BreakerState::Closed,
            }),
        );
        let builder = match site.key("caller", &table.caller)? {
            Some(caller) => builder.caller(caller),
            None if table.caller.is_empty() => builder.caller(site.context.client.clone()),
            None => builder.caller(key::from_fn(|_| Some(()))),
        };
        // With one path this is the builder's default, which also names the route in events.
        let by_route = *table.key == [KeyChoice(vec![KeyPart::Route])]
            && table.matching().patterns().len() <= 1;
        let builder = match site.key("key", &table.key)? {
            _ if by_route => builder,
            Some(key) => builder.key(key),
            None if table.one_for_all || !table.key.is_empty() => builder.one_for_all(),
            None => builder,
        };
        finish!(builder, site, &table.key, old)
    }
}

fn classifier(
    table: &Classify,
) -> Result<impl Fn(Reply<'_>) -> Option<Outcome> + Send + Sync + 'static, &'static str> {
    let lists = [
        (&table.failure, Outcome::Failure),
        (&table.success, Outcome::Success),
        (&table.neither, Outcome::Neither),
    ];
    let mut listed: Vec<(StatusPattern, Outcome)> = Vec::new();
    for (list, outcome) in lists {
        for &pattern in list.iter() {
            match listed.iter().find(|(earlier, _)| *earlier == pattern) {
                None => listed.push((pattern, outcome)),
                Some(&(_, earlier)) if earlier == outcome => {}
                Some(_) => return Err("a status is listed under two outcomes"),
            }
        }
    }
    listed.sort_by_key(|(pattern, _)| matches!(pattern, StatusPattern::Class(_)));
    Ok(move |reply: Reply<'_>| {
        let found = listed.iter().find(|(pattern, _)| match reply {
            Reply::Head(head) => pattern.has_status(head.status),
            Reply::GrpcStatus(code) => *pattern == StatusPattern::Grpc(code),
            _ => false,
        });
        found.map(|&(_, outcome)| outcome)
    })
}
