//! The name under which metrics, logs, breakers and `key = "route"` know a route.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use tower_weir_config::{KeyPart, Label, PolicyFile, Route};

pub(super) fn is_read_by_a_rule(file: &PolicyFile) -> bool {
    let keys = (file.rate_limit.iter().map(|rule| &rule.key))
        .chain(file.bandwidth.iter().map(|rule| &rule.key))
        .chain(file.concurrency.iter().flat_map(|rule| [&rule.key, &rule.tenant]));
    !file.circuit_breaker.is_empty()
        || !file.load_shed.is_empty()
        || keys.flat_map(|key| &**key).any(|choice| choice.0.contains(&KeyPart::Route))
}

/// Without a `name`, it is made from what the route matches and not from its place, so that it
/// lasts through a reload.
pub(crate) fn of(route: &Route) -> Arc<str> {
    if let Some(Label(name)) = &route.name {
        return name.as_str().into();
    }
    let mut words: Vec<_> = route.method.iter().map(|method| method.0.to_string()).collect();
    words.extend(route.host.iter().map(ToString::to_string));
    words.extend(route.path.iter().map(ToString::to_string));
    words.extend(route.prefix.iter().map(|prefix| prefix.0.to_string()));
    for (name, test) in &*route.headers {
        // The value may be a secret.
        let mut hasher = DefaultHasher::new();
        format!("{test:?}").hash(&mut hasher);
        words.push(format!("{name}#{:04x}", hasher.finish() as u16));
    }
    if route.share.is_some() {
        words.push(route.upstream.first().map_or("(a share)".into(), |url| format!("(to {url})")));
    }
    if words.is_empty() { "/".into() } else { words.join(" ").into() }
}
