//! The routes' part of a snapshot.

use std::cmp::Reverse;
use std::collections::HashSet;

use serde_json::{Value, json};

use super::snapshot::{Status, View, history, page_of, rounded, unix_millis, values};
use crate::history::{NOW_SECONDS, per_second};
use crate::registry::Registry;
use crate::traffic::{Meter, Responses, Route};

const ROUTES_PER_PAGE: usize = 8;
/// The most failing routes that the summary lists.
const MAX_SUMMARISED: usize = 8;
/// A route is strained if more than one request in this many fails.
const STRAINED_ONE_IN: u64 = 100;

struct Row<'a> {
    name: &'a str,
    route: &'a Route,
    status: Status,
    now: Responses,
}

impl<'a> Row<'a> {
    fn of(name: &'a str, route: &'a Route) -> Self {
        let now = route.recent.last(NOW_SECONDS);
        let status = if route.failing.is_some() {
            Status::Trouble
        } else if now.failed().max(now.failed_tries) * STRAINED_ONE_IN > now.admitted() {
            Status::Strained
        } else if route.is_used() {
            Status::Fine
        } else {
            Status::Idle
        };
        Self { name, route, status, now }
    }

    fn summary(&self) -> Value {
        let failing = self.route.failing.as_ref();
        let statuses = self.now.by_status().into_iter().map(|(status, latencies)| {
            json!([status, rounded(Some(per_second(latencies.count(), self.now.elapsed)))])
        });
        json!({
            "name": self.name,
            "status": self.status.as_str(),
            "condition": failing.map(|it| json!({ "text": it.summary, "since": unix_millis(it.since) })),
            "statuses": Value::from_iter(statuses),
            "now": values(Responses::SERIES, &self.now.point()),
        })
    }

    fn charted(&self, ejected: &HashSet<&str>) -> Value {
        let upstreams = self.route.meters.iter().filter_map(|watched| {
            let name = &**watched.meter.upstream()?;
            let mut now = watched.recent.last(NOW_SECONDS);
            now.elapsed = self.now.elapsed;
            Some(json!({
                "name": name,
                "isEjected": ejected.contains(name),
                "failedTries": rounded(Some(per_second(now.failed_tries, now.elapsed))),
                "now": values(Responses::SERIES, &now.point()),
            }))
        });
        let mut charted = self.summary();
        charted["upstreams"] = upstreams.collect();
        charted["history"] = history(Responses::SERIES, &self.route.history);
        charted
    }
}

pub(super) fn describe(registry: &Registry, view: &View, snapshot: &mut Value) {
    let routes = registry.groups.values().flat_map(|group| group.routes.iter());
    let routes = routes.filter(|(name, route)| route.is_used() || &***name != Meter::NO_ROUTE);
    let mut rows = Vec::from_iter(routes.map(|(name, route)| Row::of(name, route)));
    snapshot["routeCount"] = rows.len().into();

    let mut failing = Vec::from_iter(rows.iter().filter(|row| row.status == Status::Trouble));
    failing.sort_by_key(|row| Reverse(row.now.failed()));
    snapshot["failingCount"] = failing.len().into();
    snapshot["failing"] = failing.iter().take(MAX_SUMMARISED).map(|row| row.summary()).collect();

    rows.retain(|row| {
        let mut upstreams = row.route.meters.iter().filter_map(|watched| watched.meter.upstream());
        view.matches(row.name) || upstreams.any(|name| view.matches(name))
    });
    rows.sort_by_cached_key(|row| {
        view.rank(row.name, row.status, [row.now.failed(), row.now.requests()])
    });
    let upstreams = registry.groups.values().filter(|group| group.is_upstreams);
    let breakers = upstreams.flat_map(|group| &group.rules);
    let open = breakers.filter(|rule| rule.stats.now.open_breakers > Some(0));
    let ejected = open.map(|rule| rule.handle.name()).collect();
    let (from, shown) = page_of(&rows, view.routes_from, ROUTES_PER_PAGE);
    snapshot["matchingRouteCount"] = rows.len().into();
    snapshot["routesPage"] = json!({ "from": from, "size": ROUTES_PER_PAGE });
    snapshot["routes"] = shown.iter().map(|row| row.charted(&ejected)).collect();
}
