//! `[[circuit_breaker]]`.

use tower_weir_breaker::{CircuitBreakerGuard, CircuitBreakerHandle, CircuitBreakerLayer};
use tower_weir_config::{BreakerRule, Classify, KeyChoice, KeyPart, StatusPattern};
use tower_weir_core::{Outcome, Reply};

use super::{BuildResult, RuleSpec, Table};

impl Table for BreakerRule {
    type Guard = CircuitBreakerGuard;

    fn key(&self) -> &[KeyChoice] {
        &self.key
    }

    fn tenant_or_caller(&self) -> &[KeyChoice] {
        &self.caller
    }

    fn build(
        spec: &RuleSpec<'_, Self>,
        old: Option<&CircuitBreakerHandle>,
    ) -> BuildResult<Self::Guard> {
        let table = spec.table;
        let own_keys!(refusing BreakerRule {
            consecutive_failures, failure_ratio, slow_call, slow_call_ratio, min_calls, window,
            window_calls, open_for, max_open_for, probes, probe_success_ratio, classify, caller,
            key, one_for_all, max_keys, force,
        }) = Self::clone(table);
        if window.is_some() && window_calls.is_some() {
            return Err(spec.error("window_calls", "give only one of `window` and `window_calls`"));
        }
        if one_for_all && !key.is_empty() {
            return Err(spec.error("one_for_all", "give only one of `key` and `one_for_all`"));
        }
        let classify = classify.as_ref().map(classifier).transpose();
        let builder = given!(
            refusals!(CircuitBreakerLayer::builder(), table),
            consecutive_failures,
            failure_ratio: failure_ratio.map(|share| share.0),
            slow_call: slow_call.map(|time| time.0),
            slow_call_ratio: slow_call_ratio.map(|share| share.0),
            min_calls,
            window: window.map(|time| time.0),
            window_calls,
            open_for: open_for.map(|time| time.0),
            max_open_for: max_open_for.map(|time| time.0),
            probes,
            probe_success_ratio: probe_success_ratio.map(|share| share.0),
            classify: classify.map_err(|problem| spec.error("classify", problem))?,
            max_keys,
            forced: force.map(|state| state.0),
        );
        let builder = builder.caller(spec.caller_key("caller", &caller)?);
        // With one path this is the builder's default, which also names the route in events.
        let by_route =
            *key == [KeyChoice(vec![KeyPart::Route])] && table.matching().patterns().len() <= 1;
        let builder = match spec.key("key", &key)? {
            _ if by_route => builder,
            Some(key) => builder.key(key),
            None if one_for_all || !key.is_empty() => builder.one_for_all(),
            None => builder,
        };
        finish!(builder, spec, old)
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
