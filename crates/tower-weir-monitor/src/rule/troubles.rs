//! The bad states that a rule is in, or has just left.

use std::sync::Arc;

use tower_weir_core::{BreakerState, EventKind, Gauges};

use crate::{Condition, clipped};

/// A trouble that returns within this many ticks is the same trouble.
const SETTLING: u32 = 5;
/// Breakers beyond this many routes share one trouble, as callers can invent gRPC methods.
const MOST_ROUTES: usize = 16;

/// `None` for a layer that is no shedder.
pub(crate) fn is_shedding(gauges: &Gauges) -> Option<bool> {
    gauges.state.filter(|_| gauges.open_breakers.is_none()).map(|state| state == "shedding")
}

pub(crate) struct Trouble {
    pub(crate) condition: Condition,
    pub(crate) route: Option<Arc<str>>,
    pub(crate) summary: String,
    /// The ticks since it ended.
    over_for: Option<u32>,
}

#[derive(Default)]
pub(crate) struct Troubles {
    list: Vec<Trouble>,
    /// Whether more breakers were open at the last tick than events had named.
    had_unnamed_breakers: bool,
}

impl Troubles {
    /// Those that have not ended.
    pub(crate) fn present(&self) -> impl Iterator<Item = &Trouble> {
        self.lately().filter(|trouble| trouble.over_for.is_none())
    }

    /// Those too that ended so lately that they may return.
    pub(crate) fn lately(&self) -> impl Iterator<Item = &Trouble> {
        self.list.iter()
    }

    pub(crate) fn hear(&mut self, event: &EventKind) {
        match event {
            EventKind::BreakerChanged { route, to: BreakerState::Open, .. } => {
                let route = route.clone().filter(|route| self.has_room_for(route));
                self.begin(Condition::BreakerOpen, route, clipped(event));
            }
            // Breakers without a route cannot be told apart, so the gauge ends their trouble.
            EventKind::BreakerChanged {
                route: route @ Some(_), to: BreakerState::Closed, ..
            } => {
                self.end(|trouble| trouble.route == *route);
            }
            EventKind::SheddingStarted { .. } => {
                self.begin(Condition::Shedding, None, clipped(event));
            }
            EventKind::StoreDown { .. } => self.begin(Condition::StoreDown, None, clipped(event)),
            _ => {}
        }
    }

    /// The gauges have the last word: events may predate the watching, or be lost in a flood.
    pub(crate) fn tick(&mut self, gauges: &Gauges) {
        self.list.retain_mut(|trouble| {
            trouble.over_for = trouble.over_for.map(|ticks| ticks + 1);
            trouble.over_for < Some(SETTLING)
        });

        for (condition, holds, summary) in [
            (Condition::StoreDown, gauges.store_up == Some(false), "the shared store is down"),
            (Condition::Shedding, is_shedding(gauges) == Some(true), "the service is overloaded"),
        ] {
            if holds {
                self.ensure(condition, summary);
            } else {
                self.end(|trouble| trouble.condition == condition);
            }
        }

        // A state that an operator has forced shows in `state`, and not in the count.
        let open = match (gauges.open_breakers, gauges.state) {
            (None, _) | (_, Some("closed")) => 0,
            (Some(open), state) => open.max(state.is_some().into()),
        };
        let named = self.present().filter(|trouble| trouble.route.is_some()).count() as u64;
        if open <= named {
            self.end(|it| {
                it.condition == Condition::BreakerOpen && (open == 0 || it.route.is_none())
            });
        } else if self.had_unnamed_breakers {
            // Not at first sight, when the event that names the route may be on its way.
            self.ensure(Condition::BreakerOpen, "a breaker is open");
        }
        self.had_unnamed_breakers = open > named;
    }

    fn has_room_for(&self, route: &Arc<str>) -> bool {
        self.list.len() < MOST_ROUTES || self.lately().any(|it| it.route.as_ref() == Some(route))
    }

    fn begin(&mut self, condition: Condition, route: Option<Arc<str>>, summary: String) {
        self.list.retain(|old| (old.condition, &old.route) != (condition, &route));
        self.list.push(Trouble { condition, route, summary, over_for: None });
    }

    fn ensure(&mut self, condition: Condition, summary: &str) {
        if !self.present().any(|trouble| trouble.condition == condition && trouble.route.is_none())
        {
            self.begin(condition, None, summary.into());
        }
    }

    fn end(&mut self, ended: impl Fn(&Trouble) -> bool) {
        for trouble in self.list.iter_mut().filter(|trouble| ended(trouble)) {
            trouble.over_for.get_or_insert(0);
        }
    }
}
