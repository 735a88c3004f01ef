//! Turning the file's tables into layers.

#[macro_use]
mod settings;

mod breaker;
mod context;
mod keys;
mod layers;
mod limits;
mod rate;
#[cfg_attr(not(feature = "redis"), path = "no_redis.rs")]
mod redis;

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use tower_weir_config::{AlertFormat, Located, Match, PolicyError, PolicyFile, RuleTable};
use tower_weir_core::{BuildError, Handle, HasHandle};
use tower_weir_monitor::{Webhook, WebhookFormat};

pub(crate) use self::context::Context;
use self::context::Site;
use crate::reload::Version;
use crate::rule::{AnyRule, Kind, Stage};

const MAX_RULES: usize = 10_000;
const MAX_ALERTS: usize = 32;

/// A table that a layer is built from.
trait Table: RuleTable + Clone + Send + Sync + 'static {
    type Guard: Kind + HasHandle;

    /// A builder with all the table's settings, which takes over from `old` when it is built.
    fn builder(
        site: &Site<'_, Self>,
        old: Option<&<Self::Guard as HasHandle>::Handle>,
    ) -> Readied<Self::Guard>;

    /// Applies the keys that are no setting of the builder's.
    fn start(&self, _earlier: Option<&Self>, _handle: &Handle<Self::Guard>) {}

    /// Whether the layer depends on `[redis]`.
    fn is_shared(&self) -> bool {
        false
    }
}

/// Only its last step is left, so that requests are held back for no more than that.
type Readied<G> = Result<Box<dyn FnOnce() -> Result<Handle<G>, BuildError>>, PolicyError>;

/// The table that a rule was built from.
pub(crate) type Origin = Arc<dyn Any + Send + Sync>;

/// One rule of the next version.
pub(crate) struct Planned {
    pub(crate) matching: Match,
    pub(crate) origin: Option<Origin>,
    pub(crate) stage: Stage,
    pub(crate) finish: Finish,
}

/// Gives the rule, and changes the state that it takes over.
type Finish = Box<dyn FnOnce() -> AnyRule>;

impl Planned {
    pub(crate) fn in_code((matching, rule): &(Match, AnyRule)) -> Self {
        let (matching, rule) = (matching.clone(), rule.clone());
        Self { matching, origin: None, stage: rule.stage(), finish: Box::new(|| rule) }
    }
}

/// Builds every rule of the file, which finds its mistakes, without touching a running one.
pub(crate) fn plan_rules(
    file: &PolicyFile,
    context: &Context,
    old: &Version,
) -> Result<Vec<Planned>, PolicyError> {
    let mut planned = Vec::new();
    plan_kind(&file.rate_limit, context, old, &mut planned)?;
    plan_kind(&file.bandwidth, context, old, &mut planned)?;
    plan_kind(&file.concurrency, context, old, &mut planned)?;
    plan_kind(&file.load_shed, context, old, &mut planned)?;
    plan_kind(&file.circuit_breaker, context, old, &mut planned)?;
    Ok(planned)
}

fn plan_kind<T: Table>(
    tables: &[Located<T>],
    context: &Context,
    old: &Version,
    planned: &mut Vec<Planned>,
) -> Result<(), PolicyError> {
    if let Some(one_too_many) = tables.get(MAX_RULES - planned.len()) {
        let cause = format!("a policy has at most {MAX_RULES} rules");
        return Err(context.source.error(one_too_many, cause));
    }
    let earlier = old.set.rules.iter().zip(&old.origins).filter_map(|(rule, origin)| {
        let handle = T::Guard::handle(rule)?;
        Some((handle.name(), (handle, origin.clone()?.downcast::<T>().ok()?)))
    });
    let earlier: HashMap<_, _> = earlier.collect();
    for (table, name) in tables.iter().zip(names(tables, context)?) {
        let same_context =
            old.context.as_ref().is_some_and(|old| context.is_like(old, table.is_shared()));
        let earlier = earlier.get(&*name).map(|(handle, table)| (*handle, table));
        let site = Site { table, name, context };
        let origin = Arc::new(T::clone(table));
        let finish: Finish = match earlier {
            Some((handle, old_table)) if same_context && **old_table == **table => {
                let rule = T::Guard::rule(handle.clone());
                Box::new(|| rule)
            }
            _ => plan_change(&site, origin.clone(), earlier)?,
        };
        let matching = table.basics().matching;
        planned.push(Planned { matching, origin: Some(origin), stage: T::Guard::STAGE, finish });
    }
    Ok(())
}

fn plan_change<T: Table>(
    site: &Site<'_, T>,
    table: Arc<T>,
    earlier: Option<(&Handle<T::Guard>, &Arc<T>)>,
) -> Result<Finish, PolicyError> {
    // Taking over changes the running rule, so mistakes are found on a rule without a past.
    let fresh = T::builder(site, None)?().map_err(|error| site.blame(&error))?;
    let take_over =
        earlier.map(|(old, _)| T::builder(site, Some(&old.clone().into()))).transpose()?;
    let build = take_over.unwrap_or_else(|| {
        for listener in site.context.listeners.iter().cloned() {
            fresh.on_event(move |event| listener(event));
        }
        Box::new(|| Ok(fresh))
    });
    let earlier = earlier.map(|(_, table)| table.clone());
    Ok(Box::new(move || {
        let handle = build().expect("the same settings have been built once");
        table.start(earlier.as_deref(), &handle);
        T::Guard::rule(handle)
    }))
}

/// A table with no name is named for its kind and its first path, which a reload seldom changes.
fn names<'a, T: Table>(
    tables: &'a [Located<T>],
    context: &Context,
) -> Result<Vec<String>, PolicyError> {
    let mut taken = HashMap::new();
    for table in tables {
        let Some(name) = table.basics().name else { continue };
        if let Some(first) = taken.insert(name.to_owned(), table) {
            let line = context.source.line(first);
            let problem =
                format!("{name:?} already names the `[[{}]]` on line {line}", T::Guard::TABLE);
            return Err(context.source.error_in(table, "name", problem));
        }
    }
    let mut last_numbers = HashMap::new();
    let name = |table: &'a Located<T>| {
        let basics = table.basics();
        if let Some(name) = basics.name {
            return name.to_owned();
        }
        let path = basics.matching.patterns().first().map(|path| format!(" {path}"));
        let printable = |c: &char| matches!(c, ' '..='~') && !"\"\\".contains(*c);
        let path: String = path.unwrap_or_default().chars().filter(printable).take(100).collect();
        let stem = format!("{}{path}", T::Guard::TABLE);
        let (number, mut name) = (last_numbers.entry(stem.clone()).or_insert(1), stem.clone());
        while taken.contains_key(&name) {
            *number += 1;
            name = format!("{stem} {number}");
        }
        taken.insert(name.clone(), table);
        name
    };
    Ok(tables.iter().map(name).collect())
}

pub(crate) fn webhooks(file: &PolicyFile) -> Result<Vec<Webhook>, PolicyError> {
    if let Some(one_too_many) = file.alert.get(MAX_ALERTS) {
        return Err(file
            .source
            .error(one_too_many, format!("a policy has at most {MAX_ALERTS} alerts")));
    }
    let webhooks = file.alert.iter().map(|alert| {
        let format = match alert.format {
            None | Some(AlertFormat::Json) => WebhookFormat::Json,
            Some(AlertFormat::Alertmanager) => WebhookFormat::Alertmanager,
            Some(AlertFormat::Slack) => WebhookFormat::Slack,
        };
        let webhook = Webhook::new(alert.url.expose(), format).and_then(|webhook| {
            match alert.refused_share {
                Some(share) => webhook.refused_share(share.0),
                None => Ok(webhook),
            }
        });
        webhook.map_err(|error| file.source.error_in(alert, error.setting(), error.problem()))
    });
    webhooks.collect()
}
