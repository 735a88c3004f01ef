//! The decision on each call, and what its response teaches.
//!
//! A call goes through its destination's send queue. Where a server divides its paths among several
//! quotas ("buckets"), the call first goes through its bucket's queue, so that one used-up bucket
//! holds back no other.

use std::sync::Arc;

use http::Response;
use http::uri::PathAndQuery;
use tower_weir_core::key::KeyId;
use tower_weir_core::{
    Admission, Gauges, Guard, Nanos, Outcome, Permit, Priority, Reason, Refusal, Reporter,
    RequestHead, nanos,
};

use super::send_queue::{PendingCall, SendQueue, SentCall};
use super::state::Feedback;
use crate::destination::Destinations;
use crate::fields::{self, BucketScope};
use crate::verdict::Verdict;

/// The running state of a [`ThrottleLayer`](crate::ThrottleLayer).
#[derive(Debug)]
pub struct ThrottleGuard(pub(super) Arc<SendQueues>);

#[derive(Debug)]
pub(super) struct SendQueues {
    pub(super) destinations: Destinations<SendQueue>,
    pub(super) max_wait: Nanos,
    pub(super) reporter: Arc<Reporter>,
}

impl SendQueues {
    fn get(&self, id: KeyId, now: Nanos) -> Arc<SendQueue> {
        self.destinations.get_or_add(id, now, || SendQueue::new(self.max_wait))
    }

    fn bucket(&self, target: &Target, scope: BucketScope, now: Nanos) -> Arc<SendQueue> {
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

/// A call that its bucket has admitted, and its destination has not yet. If it is refused there, or
/// its caller leaves, it costs the bucket's quota nothing.
struct Unsent(Option<SentCall>);

impl Drop for Unsent {
    fn drop(&mut self) {
        if let Some(call) = &mut self.0 {
            call.withdraw();
        }
    }
}

impl Unsent {
    fn send(mut self) -> Option<SentCall> {
        self.0.take()
    }
}

impl ThrottleGuard {
    /// Whether calls to this request's destination are being held back.
    pub(crate) fn is_holding(&self, request: &RequestHead<'_>) -> bool {
        let now = self.0.reporter.clock().now();
        let queue = self.0.destinations.id(request).map(|id| self.0.get(id, now));
        queue.is_ok_and(|queue| queue.waiting() > 0 || queue.is_paused(now))
    }

    fn decide(
        &self,
        request: &RequestHead<'_>,
        priority: Priority,
    ) -> Result<Admission<ThrottlePermit>, Refusal> {
        let queues = self.0.clone();
        let now = queues.reporter.clock().now();
        let id = queues.destinations.id(request)?;
        let target = Target { id, path: request.uri.path_and_query().cloned() };
        let host_queue = queues.get(id, now);
        let bucket_queue =
            host_queue.bucket_scope().map(|scope| queues.bucket(&target, scope, now));
        let deadline = request.time_left().map(|left| now.saturating_add(nanos(left)));
        let call = PendingCall { priority, arrived_at: now, deadline };

        let bucket = Unsent(bucket_queue.as_ref().map_or(Ok(None), |queue| queue.try_admit(call))?);
        let bucket_to_await = bucket_queue.filter(|_| bucket.0.is_none());
        if bucket_to_await.is_none()
            && let Some(host) = host_queue.try_admit(call)?
        {
            let bucket = bucket.send();
            return Ok(Admission::Admit(ThrottlePermit { queues, target, priority, host, bucket }));
        }

        queues.reporter.record_delayed();
        if queues.reporter.is_shadow() {
            let host = host_queue.force_admit(priority, now);
            let bucket = bucket.send();
            return Ok(Admission::Admit(ThrottlePermit { queues, target, priority, host, bucket }));
        }
        Ok(Admission::Wait(Box::pin(async move {
            let clock = queues.reporter.clock();
            let bucket = match bucket_to_await {
                Some(queue) => Unsent(Some(queue.wait(call, clock).await?)),
                None => bucket,
            };
            let host = host_queue.wait(call, clock).await?;
            let bucket = bucket.send();
            Ok::<_, Refusal>(ThrottlePermit { queues, target, priority, host, bucket })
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
        self.0.destinations.for_each(|queue| queued += queue.waiting() as u64);
        let keys = self.0.destinations.len() as u64;
        Gauges { queued: Some(queued), keys: Some(keys), ..Gauges::default() }
    }
}

/// A call that the throttle has let through, and whose response it will read.
#[derive(Debug)]
pub struct ThrottlePermit {
    queues: Arc<SendQueues>,
    target: Target,
    priority: Priority,
    host: SentCall,
    bucket: Option<SentCall>,
}

impl Permit for ThrottlePermit {
    fn on_head<B>(&mut self, response: &mut Response<B>, _: Outcome) -> bool {
        // One of our own layers further in has answered, and not the server.
        if let Some(refusal) = response.extensions().get::<Refusal>() {
            // Only a deadline can end a call that has already left.
            if refusal.reason() != Reason::DeadlineExceeded {
                self.host.withdraw();
                if let Some(bucket) = &mut self.bucket {
                    bucket.withdraw();
                }
            }
            return false;
        }
        let headers = response.headers();
        let now = self.queues.reporter.clock().now();
        let verdict = Verdict::of(response.status(), headers);
        let wait = verdict.never_ran().then(|| verdict.wait(headers)).flatten();
        let quotas = fields::quotas(headers);
        let mut for_host = Feedback { verdict, wait, quotas: &quotas };
        if verdict.never_ran() {
            let layer = self.queues.reporter.name();
            tracing::debug!(target: "tower_weir", layer, ?verdict, ?wait, "the server refused");
        }

        if !quotas.is_empty()
            && let Some(scope) = fields::bucket_scope(headers)
        {
            let bucket = self.bucket.get_or_insert_with(|| {
                let queue = self.queues.bucket(&self.target, scope, now);
                self.host.join_bucket(&queue, scope, self.priority, now)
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
