//! Turning the file's tables into layers.

#[macro_use]
mod settings;

mod breaker;
mod context;
pub(crate) mod dry_run;
#[cfg_attr(not(feature = "jwt"), path = "no_jwt.rs")]
mod jwt;
pub(crate) mod keys;
mod layers;
pub(crate) mod limits;
mod names;
mod rate;
#[cfg_attr(not(feature = "redis"), path = "no_redis.rs")]
mod redis;

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use tower_weir_config::{
    Alert, KeyChoice, KeyPart, Located, Match, PolicyError, PolicyFile, RuleTable,
};
use tower_weir_core::{Handle, HasHandle};
use tower_weir_monitor::Webhook;

pub(crate) use self::context::Context;
use self::context::RuleSpec;
use crate::callers::Callers;
use crate::rule::{AnyRule, RuleKind};
use crate::version::Version;

const MAX_RULES: usize = 10_000;
const MAX_ALERTS: usize = 32;

/// A table that a layer is built from.
trait Table: RuleTable + Clone + Send + Sync + 'static {
    type Guard: RuleKind;

    /// Builds a layer that shares the state of `old`, which is not affected until it is activated.
    fn build(
        spec: &RuleSpec<'_, Self>,
        old: Option<&<Self::Guard as HasHandle>::Handle>,
    ) -> BuildResult<Self::Guard>;

    /// The table's `key`, if its kind has one.
    fn key(&self) -> &[KeyChoice];

    /// Its `tenant` or `caller`, if its kind has one.
    fn tenant_or_caller(&self) -> &[KeyChoice];

    /// Whether the layer depends on `[redis]`.
    fn is_shared(&self) -> bool {
        false
    }

    /// Whether any of the table's keys is a claim, so that the layer depends on `[jwt]`.
    fn reads_jwt(&self) -> bool {
        let choices = self.key().iter().chain(self.tenant_or_caller());
        choices.flat_map(|choice| &choice.0).any(|part| matches!(part, KeyPart::Jwt(_)))
    }

    /// The `callers` file that the layer reads.
    fn callers<'a>(&self, _context: &'a Context) -> Option<&'a Arc<Callers>> {
        None
    }
}

type BuildResult<G> = Result<Handle<G>, PolicyError>;

/// A rule of the file, with the table that it was built from.
pub(crate) struct BuiltRule {
    pub(crate) rule: AnyRule,
    pub(crate) matching: Match,
    table: Box<dyn Any + Send + Sync>,
}

/// Builds every rule of the file. One whose table has not changed since `old` is kept as it is.
pub(crate) fn build_rules(
    file: &PolicyFile,
    context: &Context,
    old: &Version,
) -> Result<Vec<BuiltRule>, PolicyError> {
    let PolicyFile {
        rate_limit,
        bandwidth,
        concurrency,
        load_shed,
        circuit_breaker,
        // These are not rules. Naming them makes the compiler point here when a table is added.
        trusted_proxies: _,
        client_ip_header: _,
        ungrouped_networks: _,
        exempt: _,
        redis: _,
        jwt: _,
        alert: _,
        gateway: _,
        route: _,
        mock: _,
        source: _,
    } = file;
    let mut rules = Vec::new();
    build_kind(rate_limit, context, old, &mut rules)?;
    build_kind(bandwidth, context, old, &mut rules)?;
    build_kind(concurrency, context, old, &mut rules)?;
    build_kind(load_shed, context, old, &mut rules)?;
    build_kind(circuit_breaker, context, old, &mut rules)?;
    Ok(rules)
}

fn build_kind<T: Table>(
    tables: &[Located<T>],
    context: &Context,
    old: &Version,
    rules: &mut Vec<BuiltRule>,
) -> Result<(), PolicyError> {
    if let Some(one_too_many) = tables.get(MAX_RULES - rules.len()) {
        let cause = format!("a policy has at most {MAX_RULES} rules");
        return Err(context.source.error(one_too_many, cause));
    }
    let earlier = old.from_file.iter().filter_map(|built| {
        Some((T::Guard::handle(&built.rule)?, built.table.downcast_ref::<T>()?))
    });
    let named: Vec<_> = earlier.clone().map(|(handle, table)| (handle.name(), table)).collect();
    let names = names::assign(tables, &named, &context.source)?;
    warn_of_moved_shared_rules(tables, &names, context)?;
    let earlier: HashMap<_, _> = earlier.map(|rule| (rule.0.name(), rule)).collect();
    for (table, name) in tables.iter().zip(names) {
        let earlier = earlier.get(&*name).copied();
        let same_context =
            old.context.as_ref().is_some_and(|old| context.builds_the_same(old, &**table));
        let handle = match earlier {
            Some((handle, old_table)) if same_context && *old_table == **table => handle.clone(),
            _ => {
                let old = earlier.map(|(handle, _)| handle.clone().into());
                T::build(&RuleSpec { table, name, context }, old.as_ref())?
            }
        };
        rules.push(BuiltRule {
            rule: T::Guard::rule(handle),
            matching: table.common().matching,
            table: Box::new(T::clone(table)),
        });
    }
    Ok(())
}

/// An unnamed rule keeps its name over a reload, but an instance that starts afresh cannot know
/// that name, and would count the rule under another in Redis.
fn warn_of_moved_shared_rules<T: Table>(
    tables: &[Located<T>],
    names: &[String],
    context: &Context,
) -> Result<(), PolicyError> {
    let afresh = names::assign(tables, &[], &context.source)?;
    for ((table, name), afresh) in tables.iter().zip(names).zip(afresh) {
        if table.is_shared() && *name != afresh {
            let cause = format!(
                "add `name = {name:?}` to this shared rule, or after a restart it will count as \
                 {afresh:?}"
            );
            tracing::warn!(target: "tower_weir", "{}", context.source.error(table, cause));
        }
    }
    Ok(())
}

pub(crate) fn webhooks(file: &PolicyFile) -> Result<Vec<Webhook>, PolicyError> {
    if let Some(one_too_many) = file.alert.get(MAX_ALERTS) {
        return Err(file
            .source
            .error(one_too_many, format!("a policy has at most {MAX_ALERTS} alerts")));
    }
    let webhooks = file.alert.iter().map(|alert| {
        let Alert { url, format, refused_share } = &**alert;
        let format = format.map(|word| word.0).unwrap_or_default();
        let webhook = Webhook::new(url.expose(), format).and_then(|webhook| match refused_share {
            Some(share) => webhook.refused_share(share.0),
            None => Ok(webhook),
        });
        webhook.map_err(|error| file.source.error_in(alert, error.setting(), error.problem()))
    });
    webhooks.collect()
}
