//! The decision on each call, and what its response teaches.
//!
//! A call passes its destination's gate. Where a server divides its paths among several quotas
//! ("buckets"), it first passes its bucket's, so that one used-up bucket holds back no other.

use std::sync::Arc;

use http::response::Parts;
use http::uri::PathAndQuery;
use tower_weir_core::key::KeyId;
use tower_weir_core::{
    Admission, Gauges, Guard, Nanos, Outcome, Permit, Priority, Refusal, Reporter, RequestHead,
    nanos,
};

use super::gate::{Applicant, Gate, Ticket};
use super::state::Feedback;
use crate::destination::Destinations;
use crate::fields::{self, BucketScope};
use crate::verdict::Verdict;

/// The running state of a [`ThrottleLayer`](crate::ThrottleLayer).
#[derive(Debug)]
pub struct ThrottleGuard(pub(super) Arc<Gates>);

#[derive(Debug)]
pub(super) struct Gates {
    pub(super) destinations: Destinations<Gate>,
    pub(super) max_wait: Nanos,
    pub(super) reporter: Arc<Reporter>,
}

impl Gates {
    fn get(&self, id: KeyId, now: Nanos) -> Arc<Gate> {
        self.destinations.get_or_add(id, now, || Gate::new(self.max_wait))
    }

    fn bucket(&self, target: &Target, scope: BucketScope, now: Nanos) -> Arc<Gate> {
        let path = target.path.as_ref().map_or("", PathAndQuery::path);
        let of_host = KeyId::of(&(target.id, "bucket"));
        self.get(scope.segments(path).fold(of_host, |id, segment| KeyId::of(&(id, segment))), now)
    }
}

/// Where a call goes.
#[derive(Debug)]
struct Target {
    id: KeyId,
    path: Option<PathAndQuery>,
}

impl ThrottleGuard {
    /// Whether calls to this request's destination are being held back.
    pub(crate) fn is_holding(&self, request: &RequestHead<'_>) -> bool {
        let now = self.0.reporter.clock().now();
        let gate = self.0.destinations.id(request).map(|id| self.0.get(id, now));
        gate.is_ok_and(|gate| gate.waiting() > 0 || gate.is_paused(now))
    }

    fn decide(
        &self,
        request: &RequestHead<'_>,
        priority: Priority,
    ) -> Result<Admission<ThrottlePermit>, Refusal> {
        let gates = self.0.clone();
        let now = gates.reporter.clock().now();
        let id = gates.destinations.id(request)?;
        let target = Target { id, path: request.uri.path_and_query().cloned() };
        let host_gate = gates.get(id, now);
        let bucket_gate = host_gate.bucket_scope().map(|scope| gates.bucket(&target, scope, now));
        let deadline = request.time_left().map(|left| now.saturating_add(nanos(left)));
        let call = Applicant { priority, arrived_at: now, deadline };

        let mut bucket = bucket_gate.as_ref().map_or(Ok(None), |gate| gate.try_pass(call))?;
        let bucket_to_await = bucket_gate.filter(|_| bucket.is_none());
        if bucket_to_await.is_none()
            && let Some(host) = host_gate.try_pass(call)?
        {
            return Ok(Admission::Admit(ThrottlePermit { gates, target, priority, host, bucket }));
        }

        gates.reporter.record_delayed();
        if gates.reporter.is_shadow() {
            let host = host_gate.force_pass(priority, now);
            return Ok(Admission::Admit(ThrottlePermit { gates, target, priority, host, bucket }));
        }
        Ok(Admission::Wait(Box::pin(async move {
            let clock = gates.reporter.clock();
            if let Some(gate) = bucket_to_await {
                bucket = Some(gate.wait(call, clock).await?);
            }
            let host = host_gate.wait(call, clock).await?;
            Ok::<_, Refusal>(ThrottlePermit { gates, target, priority, host, bucket })
        })))
    }
}

impl Guard for ThrottleGuard {
    type Permit = ThrottlePermit;

    fn admit(&self, request: &RequestHead<'_>, priority: Priority) -> Admission<ThrottlePermit> {
        self.decide(request, priority).unwrap_or_else(|refusal| Admission::Refuse(refusal.into()))
    }

    fn gauges(&self) -> Gauges {
        let mut queued = 0;
        self.0.destinations.for_each(|gate| queued += gate.waiting() as u64);
        let keys = self.0.destinations.len() as u64;
        Gauges { queued: Some(queued), keys: Some(keys), ..Gauges::default() }
    }
}

/// A call that the throttle has let through, and whose response it will read.
#[derive(Debug)]
pub struct ThrottlePermit {
    gates: Arc<Gates>,
    target: Target,
    priority: Priority,
    host: Ticket,
    bucket: Option<Ticket>,
}

impl Permit for ThrottlePermit {
    fn on_head(&mut self, response: &mut Parts, _: Outcome) -> bool {
        // One of our own layers further in has answered, and not the server.
        if response.extensions.get::<Refusal>().is_some() {
            return false;
        }
        let headers = &response.headers;
        let now = self.gates.reporter.clock().now();
        let verdict = Verdict::of(response.status, headers);
        let wait = verdict.never_ran().then(|| verdict.wait(headers)).flatten();
        let quotas = fields::quotas(headers);
        let mut for_host = Feedback { verdict, wait, quotas: &quotas };
        if verdict.never_ran() {
            let layer = self.gates.reporter.name();
            tracing::debug!(target: "tower_weir", layer, ?verdict, ?wait, "the server refused");
        }

        if !quotas.is_empty()
            && let Some(scope) = fields::bucket_scope(headers)
        {
            let bucket = self.bucket.get_or_insert_with(|| {
                self.host.gate.set_bucket_scope(scope);
                self.gates.bucket(&self.target, scope, now).force_pass(self.priority, now)
            });
            bucket.answer(for_host, now);
            // A refusal that the bucket does not explain, as by a global limit, is the host's too.
            if quotas.iter().any(|quota| quota.remaining < 1.0) {
                return false;
            }
            for_host.quotas = &[];
        }
        self.host.answer(for_host, now);
        false
    }
}
