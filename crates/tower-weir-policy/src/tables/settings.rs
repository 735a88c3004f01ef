//! Copying the keys that tables share to builders, which share no trait.

use http::request::Parts;
use tower_weir_config::{Matcher, PriorityRule};
use tower_weir_core::Priority;

/// Calls each method of the builder whose value is `Some`. As in a struct, `name` is short for
/// `name: name`.
macro_rules! given {
    (@value $method:ident) => { $method };
    (@value $method:ident $value:expr) => { $value };
    ($builder:expr, $($method:ident $(: $value:expr)?),+ $(,)?) => {{
        let mut builder = $builder;
        $(if let Some(value) = given!(@value $method $($value)?) {
            builder = builder.$method(value);
        })+
        builder
    }};
}

/// A pattern that names every key of a rule's table, so that a key which is added to the table and
/// not used does not compile. It fills in those that [`finish!`] and [`refusals!`] apply.
macro_rules! own_keys {
    (refusing $table:ident { $($own:tt)* }) => {
        own_keys!($table { fallback: _, priority: _, refuse_share: _, $($own)* })
    };
    ($table:ident { $($own:tt)* }) => {
        $table {
            path: _, prefix: _, method: _, host: _, headers: _,
            name: _, shadow: _, enabled: _, skip: _, allow: _, reveal: _,
            $($own)*
        }
    };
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

/// Applies the keys of every rule, and builds the layer without activating it.
macro_rules! finish {
    ($builder:expr, $spec:expr, $old:expr) => {{
        let spec = $spec;
        let common = tower_weir_config::RuleTable::common(&**spec.table);
        let skip = (!common.skip.is_empty()).then(|| {
            let exempt = crate::exempt::Exempt::new(common.skip, &[], &spec.context.client);
            move |request: &http::request::Parts| exempt.covers(request)
        });
        let allow = (!common.allow.is_empty()).then(|| spec.listed(spec.table.key(), common.allow));
        let builder = given!(
            $builder.name(&spec.name).shadow(common.shadow).enabled(common.enabled).reveal(common.reveal),
            skip,
            allow: allow.transpose().map_err(|problem| spec.error("allow", problem))?,
            clock: spec.context.clock.clone(),
            replacing: $old,
        );
        let listeners = spec.context.listeners.iter().cloned();
        let builder = listeners.fold(builder, |it, listener| it.on_event(move |event| listener(event)));
        let layer = builder.prepare().map_err(|error| spec.build_error(&error))?;
        Ok(tower_weir_core::Handle::clone(&layer.handle()))
    }};
}

pub(super) fn priority(
    rules: &[PriorityRule],
) -> Option<impl Fn(&Parts) -> Priority + Send + Sync + 'static> {
    let matcher: Matcher = rules.iter().map(PriorityRule::matching).collect();
    let levels: Vec<_> = rules.iter().map(|rule| rule.level.0).collect();
    (!rules.is_empty()).then_some(move |request: &Parts| {
        let unmatched = request.extensions.get().copied().unwrap_or_default();
        matcher.least(request, |first| first.map_or(unmatched, |at| levels[at]))
    })
}
