//! What differs between two readings of the file, for the admin page.

use std::collections::BTreeMap;
use std::sync::Arc;

use tower_weir_config::{Gateway as Settings, PolicyFile, Route};
use tower_weir_monitor::Changes;

use crate::route;

/// A file's routes by name. Those with no `name` can have the same one.
pub(crate) struct RouteTables(BTreeMap<Arc<str>, Vec<Route>>);

impl RouteTables {
    pub(crate) fn of(file: &PolicyFile) -> Self {
        let mut tables = BTreeMap::<_, Vec<_>>::new();
        for table in &file.route {
            let same_name = tables.entry(route::name_of(table)).or_default();
            same_name.reserve_exact(1);
            same_name.push(Route::clone(table));
        }
        Self(tables)
    }

    pub(crate) fn changes_since(&self, old: &Self) -> Changes {
        let mut changes = Changes::default();
        for (name, tables) in &self.0 {
            match old.0.get(name) {
                None => changes.added.push(format!("route {name}")),
                Some(old) if old != tables => changes.changed.push(format!("route {name}")),
                Some(_) => {}
            }
        }
        let removed = old.0.keys().filter(|name| !self.0.contains_key(*name));
        changes.removed.extend(removed.map(|name| format!("route {name}")));
        changes
    }

    /// Whether a breaker of this name is one of these routes'. That of a gRPC method has the method
    /// after the route's name.
    pub(crate) fn has_breaker(&self, name: &str) -> bool {
        let route_of_method =
            name.rsplit_once(' ').filter(|(_, method)| method.matches('/').count() > 1);
        self.0.contains_key(name)
            || route_of_method.is_some_and(|(route, _)| self.0.contains_key(route))
    }
}

/// The keys of `[gateway]` that differ, and that only a restart applies.
pub(crate) fn needs_restart(running: &Settings, wanted: &Settings) -> Vec<String> {
    macro_rules! differing {
        ($($key:ident),*) => {{
            // Every key is named, so that a new one does not compile until it is placed here.
            let Settings { $($key,)* tls, response_headers: _ } = wanted;
            [$((stringify!($key), *$key != running.$key),)* ("tls", tls.is_some() != running.tls.is_some())]
        }};
    }
    let keys = differing!(
        listen,
        admin,
        admin_token,
        threads,
        access_log,
        max_connections,
        max_header_size,
        head_timeout,
        idle_timeout,
        stall_timeout,
        drain_delay,
        drain_timeout
    );
    keys.iter().filter(|(_, differs)| *differs).map(|(key, _)| format!("gateway.{key}")).collect()
}
