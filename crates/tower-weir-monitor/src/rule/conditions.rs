//! The alert conditions that hold for a rule: open breakers, shedding and outages.

use std::sync::Arc;
use std::time::SystemTime;

use tower_weir_core::{BreakerState, EventKind, Gauges, RouteStatus};

use super::State;
use crate::{Condition, truncated};

/// A condition that returns within this many ticks continues the same alert.
const RESOLVE_AFTER_TICKS: u32 = 5;
/// Routes beyond this many share one entry, as callers can invent gRPC methods.
const MAX_ROUTES: usize = 16;

/// A condition that holds, or ended too recently for its alert to be resolved.
pub(crate) struct ActiveCondition {
    pub(crate) condition: Condition,
    pub(crate) route: Option<Arc<str>>,
    pub(crate) summary: String,
    pub(crate) since: SystemTime,
    /// The ticks since it ended.
    ended_for: Option<u32>,
}

#[derive(Default)]
pub(crate) struct Conditions {
    list: Vec<ActiveCondition>,
    /// Whether more breakers were open at the last tick than events had named.
    had_unnamed_breakers: bool,
}

impl Conditions {
    /// Those that have not ended.
    pub(crate) fn active(&self) -> impl Iterator<Item = &ActiveCondition> {
        self.unresolved().filter(|entry| entry.ended_for.is_none())
    }

    /// Those that are active, and those that ended too recently to be resolved.
    pub(crate) fn unresolved(&self) -> impl Iterator<Item = &ActiveCondition> {
        self.list.iter()
    }

    pub(crate) fn on_event(&mut self, at: SystemTime, event: &EventKind) {
        match event {
            EventKind::BreakerChanged { route, from, to: BreakerState::Open, .. } => {
                let route = route.clone().filter(|route| self.has_room_for(route));
                // After a failed probe, the cause is still what opened the breaker.
                if *from != BreakerState::HalfOpen || !self.holds(Condition::BreakerOpen, &route) {
                    self.begin(Condition::BreakerOpen, route, truncated(event), at);
                }
            }
            // Breakers without a route cannot be told apart, so the gauge ends their condition.
            EventKind::BreakerChanged {
                route: route @ Some(_), to: BreakerState::Closed, ..
            } => {
                self.end(|entry| entry.route == *route);
            }
            EventKind::SheddingStarted { route, .. } => {
                let route = Some(route.clone()).filter(|route| self.has_room_for(route));
                self.begin(Condition::Shedding, route, truncated(event), at);
            }
            EventKind::StoreDown { .. } => {
                self.begin(Condition::StoreDown, None, truncated(event), at);
            }
            _ => {}
        }
    }

    /// Corrects the list from the gauges. Events alone are not enough: they may have happened before
    /// the rule was watched, or been dropped from a full queue.
    pub(crate) fn tick(&mut self, state: State, gauges: &Gauges) {
        self.list.retain_mut(|entry| {
            entry.ended_for = entry.ended_for.map(|ticks| ticks + 1);
            entry.ended_for < Some(RESOLVE_AFTER_TICKS)
        });

        if gauges.store_up == Some(false) {
            self.ensure(Condition::StoreDown, "the shared store is down");
        } else {
            self.end(|entry| entry.condition == Condition::StoreDown);
        }
        self.follow_shedder(gauges);

        let open = state.refusing_breakers();
        let named = self.active().filter(|entry| entry.route.is_some()).count() as u64;
        if open <= named {
            self.end(|it| {
                it.condition == Condition::BreakerOpen && (open == 0 || it.route.is_none())
            });
        } else if self.had_unnamed_breakers {
            // Only at the second tick, since the event that names the route may be on its way.
            self.ensure(Condition::BreakerOpen, "a breaker is open");
        }
        self.had_unnamed_breakers = open > named;
    }

    fn has_room_for(&self, route: &Arc<str>) -> bool {
        self.list.len() < MAX_ROUTES || self.unresolved().any(|it| it.route.as_ref() == Some(route))
    }

    /// Each shedding route's summary has the limit of this moment, not the one that it began with.
    fn follow_shedder(&mut self, gauges: &Gauges) {
        let mut shed = Vec::new();
        for status in gauges.routes.iter().filter(|status| status.state == "shedding") {
            let RouteStatus { name, limit, baseline, cause, .. } = status.clone();
            let route = Some(name.clone()).filter(|route| self.has_room_for(route));
            let summary =
                truncated(EventKind::SheddingStarted { route: name, limit, baseline, cause });
            self.begin(Condition::Shedding, route.clone(), summary, SystemTime::now());
            shed.push(route);
        }
        self.end(|it| it.condition == Condition::Shedding && !shed.contains(&it.route));
    }

    fn holds(&self, condition: Condition, route: &Option<Arc<str>>) -> bool {
        self.active().any(|entry| entry.condition == condition && entry.route == *route)
    }

    /// A condition that is not yet resolved goes on, with a new summary.
    fn begin(
        &mut self,
        condition: Condition,
        route: Option<Arc<str>>,
        summary: String,
        since: SystemTime,
    ) {
        match self.list.iter_mut().find(|old| old.condition == condition && old.route == route) {
            Some(old) => (old.summary, old.ended_for) = (summary, None),
            None => self.list.push(ActiveCondition {
                condition,
                route,
                summary,
                since,
                ended_for: None,
            }),
        }
    }

    fn ensure(&mut self, condition: Condition, summary: &str) {
        if !self.holds(condition, &None) {
            self.begin(condition, None, summary.into(), SystemTime::now());
        }
    }

    fn end(&mut self, ended: impl Fn(&ActiveCondition) -> bool) {
        for entry in self.list.iter_mut().filter(|entry| ended(entry)) {
            entry.ended_for.get_or_insert(0);
        }
    }
}
