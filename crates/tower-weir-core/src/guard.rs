//! What a layer must supply: a decision on each request, and a permit that is told the outcome.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Extensions, HeaderMap, Response, request};

use crate::callers::Operable;
use crate::key::Key;
use crate::{
    Direction, Fallback, Gauges, Outcome, Pacers, Priority, Refusal, Reply, RequestHead, Upload,
};

/// Decides which requests reach the inner service.
///
/// Skipping, shadow mode, counting and events happen around it, in [`Handle`](crate::Handle).
pub trait Guard: Send + Sync + 'static {
    /// What an admitted request holds.
    type Permit: Permit;

    /// Whether [`admit`](Self::admit) reads its `priority`. If not, the request's extensions are not
    /// searched for one.
    const USES_PRIORITY: bool = true;

    /// Admits, refuses or queues one request.
    ///
    /// In [shadow mode](crate::Reporter::is_shadow) it must not hold a request back. When it
    /// does hold one back, it says so with [`Reporter::record_delayed`](crate::Reporter::record_delayed).
    fn admit(&self, request: &RequestHead<'_>, priority: Priority) -> Admission<Self::Permit>;

    /// Does what must follow once this guard has taken over from the one that it replaces, such as
    /// waking waiters under a higher limit.
    ///
    /// Making a guard must not affect the running one, since a reload can still fail. All such
    /// effects belong here. It is called once, and requests may reach the guard just before that.
    fn activate(&self) {}

    /// Undoes an admission whose request will not be served after all.
    fn revoke(&self, permit: Self::Permit) {
        drop(permit);
    }

    /// What the guard holds right now.
    fn gauges(&self) -> Gauges {
        Gauges::default()
    }

    /// What tells its callers apart. With one, operators can see who is refused, and block them.
    fn key(&self) -> Option<&Key> {
        None
    }

    #[doc(hidden)]
    fn operable(&self) -> &dyn Operable {
        &()
    }
}

/// A guard's decision on a request.
pub enum Admission<P> {
    /// Call the inner service now.
    Admit(P),
    /// Call the inner service now, with no permit, and do not count the request.
    Pass,
    /// The request waits for a decision.
    Wait(Pin<Box<dyn Wait<Permit = P>>>),
    /// Do not call the inner service.
    Refuse(RefusalResponse),
}

impl<P> fmt::Debug for Admission<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Admit(_) => "Admit",
            Self::Pass => "Pass",
            Self::Wait(_) => "Wait",
            Self::Refuse(_) => "Refuse",
        })
    }
}

impl<P, D: Into<RefusalResponse>> From<Result<P, D>> for Admission<P> {
    #[inline]
    fn from(result: Result<P, D>) -> Self {
        match result {
            Ok(permit) => Self::Admit(permit),
            Err(refusal) => Self::Refuse(refusal.into()),
        }
    }
}

/// A decision that is still to come. Dropping it takes the request out of the queue.
///
/// Any future of `Result<Permit, Refusal>` implements this.
pub trait Wait: Send + 'static {
    /// What the request gets if it is admitted.
    type Permit;

    /// Polls for the decision. `request` is the one that is waiting.
    fn poll_wait(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        request: &request::Parts,
    ) -> Poll<Result<Self::Permit, RefusalResponse>>;
}

impl<F, P, D> Wait for F
where
    F: Future<Output = Result<P, D>> + Send + 'static,
    D: Into<RefusalResponse>,
{
    type Permit = P;

    fn poll_wait(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        _: &request::Parts,
    ) -> Poll<Result<P, RefusalResponse>> {
        self.poll(cx).map_err(Into::into)
    }
}

/// A refusal, with what goes into the response that carries it.
// Boxed, so that an admission is no larger than its permit.
#[derive(Debug)]
pub struct RefusalResponse(pub(crate) Box<RefusalParts>);

/// The contents of a [`RefusalResponse`].
#[derive(Debug)]
#[non_exhaustive]
pub struct RefusalParts {
    /// Why, and for how long.
    pub refusal: Refusal,
    /// Fields to add to the response.
    pub headers: HeaderMap,
    /// For a layer with several limits, the names of those that refused. Like a layer's name, each
    /// must be printable ASCII with no quote or backslash. If empty, the layer's name is used.
    pub violated_policies: Vec<String>,
    /// What answers in place of the refusal.
    pub fallback: Option<Fallback>,
    /// The caller's plan, for logs.
    pub plan: Option<Arc<str>>,
}

impl From<Refusal> for RefusalResponse {
    fn from(refusal: Refusal) -> Self {
        let headers = HeaderMap::new();
        Self(Box::new(RefusalParts {
            refusal,
            headers,
            violated_policies: Vec::new(),
            fallback: None,
            plan: None,
        }))
    }
}

impl Deref for RefusalResponse {
    type Target = RefusalParts;

    #[inline]
    fn deref(&self) -> &RefusalParts {
        &self.0
    }
}

impl DerefMut for RefusalResponse {
    #[inline]
    fn deref_mut(&mut self) -> &mut RefusalParts {
        &mut self.0
    }
}

/// What an admitted request holds. It is settled once, or dropped if the caller leaves first.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a permit",
    note = "use `()` if an admitted request holds nothing, or write `impl Permit for {Self} {{}}`"
)]
pub trait Permit: Send + Sync + Unpin + Sized + 'static {
    /// Whether the permit has nothing left to do, so that the future need not carry it.
    fn is_noop(&self) -> bool {
        false
    }

    /// Whether the permit needs the real outcome. If not, responses are not classified, and each is
    /// reported as a success.
    fn needs_outcome(&self) -> bool {
        false
    }

    /// Whether [`classify`](Self::classify) should be called.
    fn has_classifier(&self) -> bool {
        false
    }

    /// The user's own outcome for a reply, in place of the default.
    fn classify(&self, _reply: Reply<'_>) -> Option<Outcome> {
        None
    }

    /// The request is about to go to the inner service. The permit may leave something for the
    /// handler in its extensions.
    fn on_request(&mut self, _extensions: &mut Extensions) {}

    /// Whether [`on_upload`](Self::on_upload) should be called.
    fn watches_upload(&self) -> bool {
        false
    }

    /// The request has a body still to arrive, which `upload` follows.
    fn on_upload(&mut self, _upload: &Upload) {}

    /// Adds any limits on the speed of the request's or the response's body.
    fn pace(&mut self, _direction: Direction, _pacers: &mut Pacers) {}

    /// Whether other tasks should run once before the inner future is first polled.
    fn should_yield(&self) -> bool {
        false
    }

    /// The inner future is about to be polled.
    fn before_poll(&mut self) {}

    /// The inner future has just been polled.
    fn after_poll(&mut self) {}

    /// The response head has arrived, with `outcome` so far. Returns whether to stay until the
    /// body ends; if not, the permit is settled now.
    fn on_head<B>(&mut self, _response: &mut Response<B>, _outcome: Outcome) -> bool {
        true
    }

    /// The response body has given this many more bytes.
    fn on_data(&mut self, _bytes: usize) {}

    /// The response body has ended with these trailers.
    fn on_trailers(&mut self, _trailers: &HeaderMap) {}

    /// The call is over. The permit is dropped next.
    fn on_outcome(&mut self, _outcome: Outcome) {}
}

/// The permit of a guard that has nothing to hold.
impl Permit for () {
    #[inline]
    fn is_noop(&self) -> bool {
        true
    }
}

/// A request extension that says that a permit is waiting for the response's trailers.
///
/// A proxy should then send `TE: trailers` upstream, whatever its own client sent: over HTTP/1.1,
/// servers such as hyper leave trailers out without it.
#[derive(Clone, Copy, Debug)]
pub struct WantsTrailers;

/// Tells the permit the outcome and drops it, unless that has been done.
#[inline]
pub(crate) fn settle(permit: &mut Option<impl Permit>, outcome: Outcome) {
    if let Some(held) = permit {
        held.on_outcome(outcome);
        *permit = None;
    }
}
