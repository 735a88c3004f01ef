//! Copying the keys that tables share to builders, which share no trait.

use http::request::Parts;
use tower_weir_config::{Level, Matcher, OnOutage, PriorityRule};
use tower_weir_core::Priority;
use tower_weir_rate::shared;

/// Calls each method of the builder whose value is `Some`.
macro_rules! given {
    ($builder:expr, $($method:ident: $value:expr),+ $(,)?) => {{
        let mut builder = $builder;
        $(if let Some(value) = $value {
            builder = builder.$method(value);
        })+
        builder
    }};
}

/// Applies the keys of every rule that refuses.
macro_rules! refusals {
    ($builder:expr, $table:expr) => {{
        let refusals = $table.refusals();
        given!(
            $builder.refuse_share(refusals.share.0),
            fallback: refusals.fallback.map(|fallback| fallback.fallback()),
            priority: super::settings::priority(refusals.priority),
        )
    }};
}

/// Applies the keys of every rule, and builds the layer without activating it. `$key` is the one that `allow` lists values of.
macro_rules! finish {
    ($builder:expr, $site:expr, $key:expr, $old:expr) => {{
        let (site, common) = ($site, tower_weir_config::RuleTable::common(&**$site.table));
        let skip = (!common.skip.is_empty()).then(|| {
            let exempt = crate::exempt::Exempt::new(common.skip, &[], &site.context.client);
            move |request: &http::request::Parts| exempt.covers(request)
        });
        let allow = (!common.allow.is_empty()).then(|| site.listed($key, common.allow));
        let builder = given!(
            $builder.name(&site.name).shadow(common.shadow).enabled(common.enabled),
            skip: skip,
            allow: allow.transpose().map_err(|problem| site.error("allow", problem))?,
            clock: site.context.clock.clone(),
            replacing: $old,
        );
        let listeners = site.context.listeners.iter().cloned();
        let builder = listeners.fold(builder, |it, listener| it.on_event(move |event| listener(event)));
        let layer = builder.prepare().map_err(|error| site.blame(&error))?;
        Ok(tower_weir_core::Handle::clone(&layer.handle()))
    }};
}

pub(super) fn on_outage(word: OnOutage) -> shared::OnOutage {
    match word {
        OnOutage::Local => shared::OnOutage::Local,
        OnOutage::Allow => shared::OnOutage::Allow,
        OnOutage::Refuse => shared::OnOutage::Refuse,
    }
}

pub(super) fn priority(
    rules: &[PriorityRule],
) -> Option<impl Fn(&Parts) -> Priority + Send + Sync + 'static> {
    let matcher: Matcher = rules.iter().map(PriorityRule::matching).collect();
    let levels = rules.iter().map(|rule| match rule.level {
        Level::Critical => Priority::Critical,
        Level::High => Priority::High,
        Level::Normal => Priority::Normal,
        Level::Low => Priority::Low,
    });
    let levels: Vec<_> = levels.collect();
    (!rules.is_empty()).then_some(move |request: &Parts| {
        let unmatched = request.extensions.get().copied().unwrap_or_default();
        matcher.least(request, |first| first.map_or(unmatched, |at| levels[at]))
    })
}
