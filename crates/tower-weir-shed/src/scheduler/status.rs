//! What the scheduler says about itself. Nothing here changes a decision.

use std::cmp::Reverse;
use std::time::Duration;

use tower_weir_core::{EventKind, Gauges, RouteStatus};

use super::Scheduler;
use super::routes::RouteId;
use crate::controller::{INITIAL_WINDOW, State};

/// The statistics list at most this many routes.
const MAX_LISTED: usize = 16;

impl Scheduler {
    pub(crate) fn gauges(&self, now: f64) -> Gauges {
        let mut routes: Vec<_> = self.routes.iter().map(|(id, _)| self.status(now, id)).collect();
        routes.sort_by_key(|(state, status)| Reverse((*state, status.queued, status.in_flight)));
        let worst = routes.first().map(|(_, status)| status);
        Gauges {
            in_flight: Some(routes.iter().map(|(_, status)| status.in_flight).sum()),
            queued: Some(self.backlog.len() as u64),
            limit: Some(worst.map_or(self.limit(INITIAL_WINDOW), |it| it.limit) as f64),
            state: Some(worst.map_or(State::Healthy.as_str(), |it| it.state)),
            baseline: worst.map(|status| status.baseline),
            routes: routes
                .into_iter()
                .filter(|(state, _)| *state != State::Healthy)
                .map(|(_, status)| status)
                .take(MAX_LISTED)
                .collect(),
            ..Gauges::default()
        }
    }

    /// Announces the routes that have stopped shedding, and returns whether any still sheds.
    pub(crate) fn announce_recoveries(&mut self, now: f64) -> bool {
        for id in self.steering.clone() {
            if self.routes.get(id).is_some_and(|route| route.announced) {
                self.announce(now, id);
            }
        }
        self.steering.iter().filter_map(|&id| self.routes.get(id)).any(|route| route.announced)
    }

    /// Follows up a change in a route's state.
    pub(super) fn announce(&mut self, now: f64, id: RouteId) {
        let route = &mut self.routes[id];
        if route.controller.is_steering(now) != self.steering.contains(&id) {
            match self.steering.iter().position(|&other| other == id) {
                Some(index) => drop(self.steering.swap_remove(index)),
                None => self.steering.push(id),
            }
        }
        let is_shedding = route.controller.is_shedding(now);
        if std::mem::replace(&mut route.announced, is_shedding) == is_shedding {
            return;
        }
        let (_, RouteStatus { name: route, limit, baseline, cause, .. }) = self.status(now, id);
        self.effects.events.push(if is_shedding {
            EventKind::SheddingStarted { route, limit, baseline, cause }
        } else {
            EventKind::SheddingStopped { route, cause: "nobody has had to be refused lately" }
        });
        self.wake_waiters(id);
    }

    fn status(&self, now: f64, id: RouteId) -> (State, RouteStatus) {
        let route = &self.routes[id];
        let context = self.context(now, id);
        let (state, cause) = route.controller.state(&context);
        let status = RouteStatus {
            name: route.name.clone(),
            state: state.as_str(),
            cause,
            limit: self.limit(route.controller.window(&context)),
            in_flight: route.running as u64,
            queued: context.queued as u64,
            baseline: Duration::from_secs_f64(route.controller.baseline()),
        };
        (state, status)
    }

    fn limit(&self, window: f64) -> u64 {
        (window.ceil() as usize).clamp(self.limits.min_limit, self.limits.max_limit) as u64
    }
}
