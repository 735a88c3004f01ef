//! Choosing an endpoint: the less loaded of two.
//!
//! This is the power of two choices (Mitzenmacher, 2001), with load as requests in flight. The
//! first choice is taken in round robin and wins a tie, so light traffic is spread evenly. The
//! second is the endpoint that has just finished a request, or else a random one. Behind a
//! concurrency limit each new request takes the place of one that has ended, and a random choice
//! would often queue it at a slow server while the one that it left stands idle.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arc_swap::ArcSwap;
use futures_util::future::join_all;
use http::request::Parts;
use tower_weir::circuit_breaker::BreakerPermit;

use super::assignment::{Assignment, EndpointList};
use crate::request_body::RequestBody;
use crate::upstream::{Affinity, Endpoint, Upstream};

pub(super) struct Balancer {
    upstreams: Vec<Arc<Upstream>>,
    /// Those of `upstreams` whose endpoints follow DNS.
    named: Vec<Arc<Upstream>>,
    list: ArcSwap<EndpointList>,
    turn: AtomicUsize,
}

impl Balancer {
    pub(super) fn new(upstreams: Vec<Arc<Upstream>>) -> Self {
        let named = upstreams.iter().filter(|upstream| upstream.is_named()).cloned().collect();
        // No sum of versions is this large, so the first request makes the list.
        let list = ArcSwap::new(EndpointList::new(u64::MAX, Vec::new()));
        Self { upstreams, named, list, turn: AtomicUsize::new(0) }
    }

    /// Whether every name has been looked up once.
    #[inline]
    pub(super) fn is_resolved(&self) -> bool {
        self.named.iter().all(|upstream| upstream.version() > 0)
    }

    pub(super) async fn resolve(&self) {
        join_all(self.named.iter().map(Upstream::resolve)).await;
    }

    #[inline]
    fn list(&self) -> Arc<EndpointList> {
        let version = self.named.iter().map(|upstream| upstream.version()).sum();
        let list = self.list.load_full();
        if list.version == version {
            return list;
        }
        let endpoints = self.upstreams.iter().flat_map(|upstream| upstream.endpoints()).collect();
        let list = EndpointList::new(version, endpoints);
        self.list.store(list.clone());
        list
    }

    /// The endpoint for a request's first try. `None` if no name has an address.
    #[inline]
    pub(super) fn first(&self, request: &Parts, body: &RequestBody) -> Option<Assignment> {
        let list = self.list();
        let (index, permit) = match list.endpoints.len() {
            0 => return None,
            1 => (0, None),
            _ => self.choose_first(&list, request),
        };
        Some(Assignment::new(list, index, permit, body))
    }

    fn choose_first(&self, list: &EndpointList, request: &Parts) -> (usize, Option<BreakerPermit>) {
        let endpoints = &list.endpoints;
        if let Some(affinity) = request.extensions.get::<Affinity>()
            && let Some(index) = endpoints.iter().position(|it| affinity.is_pinned_to(it))
            && let Some(permit) = endpoints[index].health.try_acquire()
        {
            return (index, Some(permit));
        }
        let count = endpoints.len();
        let turn = self.turn.fetch_add(1, Relaxed) % count;
        let Some((first, permit)) = admit(endpoints, round_robin(turn, count)) else {
            tracing::debug!("every upstream is ejected, so all are used");
            return (turn, None);
        };
        // Or else the next in line would also get the turns of those that were passed over.
        if first != turn {
            self.turn.fetch_add((first + count - turn) % count, Relaxed);
        }
        let last_freed = list.last_freed.lock().take().filter(|&index| index != first);
        let second = last_freed.unwrap_or_else(|| (first + fastrand::usize(1..count)) % count);
        // A probe must not be given away, or a loaded endpoint that is ejected could never return.
        if endpoints[second].load() < endpoints[first].load()
            && !endpoints[first].health.is_ejected()
            && endpoints[second].health.may_take_extra()
            && let Some(other_permit) = endpoints[second].health.try_acquire()
        {
            permit.settle(tower_weir_core::Outcome::Neither);
            return (second, Some(other_permit));
        }
        (first, Some(permit))
    }

    /// Whether [`Self::next`] has an endpoint to give.
    pub(super) fn has_other(&self, visited: &[Arc<Endpoint>], has_response: bool) -> bool {
        self.list().endpoints.iter().any(|it| is_worth_a_retry(it, visited, has_response))
    }

    /// The endpoint for a retry: a healthy one, or as a last resort an ejected one, which may have
    /// recovered. `has_response` says that an earlier try left an error response to fall back on.
    pub(super) fn next(
        &self,
        visited: &[Arc<Endpoint>],
        has_response: bool,
        body: &RequestBody,
    ) -> Option<Assignment> {
        let list = self.list();
        let endpoints = &list.endpoints;
        let mut candidates = round_robin(fastrand::usize(..=endpoints.len()), endpoints.len())
            .filter(|&index| is_worth_a_retry(&endpoints[index], visited, has_response));
        let (index, permit) = match admit(endpoints, candidates.clone()) {
            Some((index, permit)) => (index, Some(permit)),
            None => (candidates.next()?, None),
        };
        Some(Assignment::new(list, index, permit, body))
    }
}

/// Every index below `count`, from `start` round to the one before it.
fn round_robin(start: usize, count: usize) -> impl Iterator<Item = usize> + Clone {
    (start..start + count).map(move |index| index % count)
}

/// The first candidate that is not ejected. One that passes its turn in slow start comes last.
fn admit(
    endpoints: &[Arc<Endpoint>],
    candidates: impl Iterator<Item = usize> + Clone,
) -> Option<(usize, BreakerPermit)> {
    let willing = candidates.clone().filter(|&index| endpoints[index].health.takes_its_turn());
    willing
        .chain(candidates)
        .find_map(|index| Some((index, endpoints[index].health.try_acquire()?)))
}

/// A prompt error from the app is better than a long wait for an endpoint that is known to hang.
fn is_worth_a_retry(
    endpoint: &Arc<Endpoint>,
    visited: &[Arc<Endpoint>],
    has_response: bool,
) -> bool {
    let is_visited = visited.iter().any(|earlier| Arc::ptr_eq(earlier, endpoint));
    !(is_visited || (has_response && endpoint.health.is_ejected_for_hanging()))
}
