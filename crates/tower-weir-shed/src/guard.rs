//! The decision on each request.

use std::sync::Arc;

use http::Method;
use tower_weir_concurrency::Caller;
use tower_weir_core::key::{Key, MatchedRoute, matched_route};
use tower_weir_core::{Admission, Gauges, Guard, Priority, Refusal, RequestHead};

use crate::LoadShedPermit;
use crate::controller::Request;
use crate::limits::Limits;
use crate::permit::{ScheduledCall, refusal};
use crate::scheduler::{Decision, RouteKey};
use crate::shared::Shared;

/// The settings of a [`LoadShedLayer`](crate::LoadShedLayer), around its state.
#[derive(Debug)]
pub struct LoadShedGuard {
    pub(crate) shared: Arc<Shared>,
    /// The limits that it was built with. The scheduler has those in force.
    pub(crate) limits: Limits,
    pub(crate) key: Option<Key>,
    pub(crate) tenant: Key,
    pub(crate) counts_body: bool,
}

/// How a request has fared on arrival.
pub(crate) enum Entered {
    Running(LoadShedPermit),
    Waiting(ScheduledCall),
    Refused(Refusal),
}

impl From<Entered> for Admission<LoadShedPermit> {
    fn from(entered: Entered) -> Self {
        match entered {
            Entered::Running(permit) => Self::Admit(permit),
            Entered::Waiting(call) => Self::Wait(Box::pin(call.wait())),
            Entered::Refused(refusal) => Self::Refuse(refusal.into()),
        }
    }
}

impl LoadShedGuard {
    /// Returns `None` for a request that is not in its route's sample, and so runs at once.
    #[inline]
    pub(crate) fn enter(
        &self,
        route: &RouteKey<'_>,
        caller: impl FnOnce() -> Caller,
    ) -> Option<Entered> {
        let hash = route.hash();
        let one_in = self.shared.sampling.one_in(hash);
        let is_sampled = one_in == 1 || fastrand::u8(..one_in) == 0;
        is_sampled.then(|| self.schedule(route, hash, caller(), one_in))
    }

    #[inline(never)]
    fn schedule(&self, route: &RouteKey<'_>, hash: u64, caller: Caller, stands_for: u8) -> Entered {
        let arrival = self.shared.schedule(|scheduler, now| {
            let Caller { priority, tenant, timeout } = caller;
            let timeout = timeout.map_or(f64::INFINITY, |timeout| timeout.as_secs_f64());
            let request = Request { arrived: now, priority, tenant, timeout, stands_for };
            let arrival = scheduler.arrive(route, request);
            // The hashes differ if the path has a segment that only the scheduler knows for an id.
            self.shared.sampling.set(hash, if arrival.route == hash { arrival.one_in } else { 1 });
            arrival
        });
        let call = ScheduledCall::new(self.shared.clone(), arrival.call, self.counts_body);
        match arrival.decision {
            Decision::Start { should_yield } => Entered::Running(call.start(should_yield)),
            Decision::Wait(_) => {
                self.shared.reporter.record_delayed();
                Entered::Waiting(call)
            }
            Decision::Refuse(reason) => Entered::Refused(refusal(reason)),
        }
    }

    #[inline]
    fn route_of<'a>(&self, request: &RequestHead<'a>) -> RouteKey<'a> {
        if let Some(key) = &self.key {
            // Requests with no address share a window: an overload is no time to start failing.
            return RouteKey::Custom(key.id_in(request).map_or(1, |id| id.to_bits()));
        }
        // Callers can invent methods too, so all unusual ones count as one.
        let method = match *request.method {
            Method::GET | Method::HEAD => "",
            Method::POST => "POST",
            Method::PUT => "PUT",
            Method::PATCH => "PATCH",
            Method::DELETE => "DELETE",
            _ => "OTHER",
        };
        match matched_route(request) {
            Some(MatchedRoute::Endpoint(name)) => RouteKey::Named { method, name },
            Some(MatchedRoute::Subtree(within)) => {
                RouteKey::Path { method, within, path: request.uri.path() }
            }
            None => RouteKey::Path { method, within: "", path: request.uri.path() },
        }
    }
}

impl Guard for LoadShedGuard {
    type Permit = LoadShedPermit;

    #[inline]
    fn admit(&self, request: &RequestHead<'_>, priority: Priority) -> Admission<LoadShedPermit> {
        let caller = || Caller::of(request, priority, Some(&self.tenant));
        match self.enter(&self.route_of(request), caller) {
            Some(entered) => entered.into(),
            None => Admission::Admit(LoadShedPermit::default()),
        }
    }

    fn activate(&self) {
        // The limits were checked when the guard was built.
        _ = self.shared.change_limits(|limits| *limits = self.limits);
    }

    fn gauges(&self) -> Gauges {
        self.shared.gauges()
    }
}
