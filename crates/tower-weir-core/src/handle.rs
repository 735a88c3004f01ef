//! A running guard, inside the settings that all layers have.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use crate::preflight::PreflightCredits;
use crate::report::{Controls, Listener, Switch};
use crate::service::mount::Mounts;
use crate::{
    Admission, Fallback, Gauges, Guard, Priority, Reason, Refusal, RefusalResponse, Reporter,
    RequestHead,
};

pub(crate) type Predicate = Arc<dyn Fn(&RequestHead<'_>) -> bool + Send + Sync>;
type Prioritizer = Arc<dyn Fn(&RequestHead<'_>) -> Priority + Send + Sync>;

/// What runs around a guard.
#[derive(Clone, Default)]
pub(crate) struct Hooks {
    pub(crate) skip: Vec<Predicate>,
    pub(crate) priority: Option<Prioritizer>,
    pub(crate) fallback: Option<Fallback>,
    /// Only for a rate limit, since the other layers keep no count that preflights could use up.
    pub(crate) preflight_credits: Option<Arc<PreflightCredits>>,
}

/// A shared reference to a running [`Guard`], to which it dereferences.
///
/// A layer, its services and its own handle type, such as `RateLimitHandle`, each hold one.
// Padded, so that the reference count, which every request writes, has a cache line to itself.
pub struct Handle<G>(pub(crate) Arc<CachePadded<Inner<G>>>);

pub(crate) struct Inner<G> {
    reporter: Arc<Reporter>,
    hooks: Hooks,
    pub(crate) guard: G,
    pub(crate) controls: Arc<Controls>,
    /// The builder's, which activation gives to the reporter.
    listeners: Box<[Listener]>,
    is_active: AtomicBool,
    mounts: Mounts,
}

/// A guard for which [`guard_layer!`](crate::guard_layer) has declared a handle type.
pub trait HasHandle: Guard + Sized {
    /// The layer's own handle type.
    type Handle: From<Handle<Self>> + Deref<Target = Handle<Self>> + Clone + Send + Sync;
}

impl<G: Guard> Handle<G> {
    pub(crate) fn new(
        guard: G,
        reporter: Arc<Reporter>,
        hooks: Hooks,
        controls: Arc<Controls>,
        listeners: Vec<Listener>,
    ) -> Self {
        let inner = Inner {
            reporter,
            hooks,
            guard,
            controls,
            listeners: listeners.into(),
            is_active: false.into(),
            mounts: Mounts::default(),
        };
        Self(Arc::new(CachePadded::new(inner)))
    }

    /// Puts a [prepared](crate::CommonSettings::prepare) layer's settings into effect on the state
    /// that it shares with the layer that it replaces, and calls [`Guard::activate`].
    ///
    /// Call it once requests have been switched to this layer. Later calls do nothing.
    pub fn activate(&self) {
        if !self.0.is_active.swap(true, SeqCst) {
            self.0.reporter.apply(&self.0.controls, &self.0.listeners);
            self.0.guard.activate();
        }
    }

    /// The layer's name, clock and counts.
    #[inline]
    pub fn reporter(&self) -> &Arc<Reporter> {
        &self.0.reporter
    }

    #[doc(hidden)]
    pub fn gauges(&self) -> Gauges {
        self.0.guard.gauges()
    }

    /// Decides on a request as the layer's service does. If the answer is a wait, pass its result to
    /// [`finish_wait`](Self::finish_wait).
    #[doc(hidden)]
    #[inline]
    pub fn decide<'a>(&self, request: impl Into<RequestHead<'a>>) -> Admission<G::Permit> {
        let request = request.into();
        let mut admission = self.ask(request);
        self.record(&mut admission, || request);
        admission
    }

    /// Whether the guard's refusal of this request would take effect.
    #[doc(hidden)]
    pub fn applies_to<'a>(&self, request: impl Into<RequestHead<'a>>) -> bool {
        let request = request.into();
        self.0.controls.enforces() && !self.0.hooks.skip.iter().any(|skip| skip(&request))
    }

    /// Counts the result of a wait, and applies shadow mode and the fallback to it.
    #[doc(hidden)]
    pub fn finish_wait(
        &self,
        result: Result<G::Permit, RefusalResponse>,
    ) -> Result<Option<G::Permit>, RefusalResponse> {
        self.finish_wait_of(RequestHead::opaque(), result)
    }

    /// The same where the request is at hand, so that a refusal is counted against its caller.
    #[doc(hidden)]
    pub fn finish_wait_of(
        &self,
        request: RequestHead<'_>,
        result: Result<G::Permit, RefusalResponse>,
    ) -> Result<Option<G::Permit>, RefusalResponse> {
        let mut admission = result.into();
        // A reload may have shadowed or disabled the layer during the wait.
        let reporter = &self.0.reporter;
        self.record_if(
            &mut admission,
            || request,
            || reporter.is_enabled() && !reporter.is_shadow(),
        );
        match admission {
            Admission::Admit(permit) => Ok(Some(permit)),
            Admission::Refuse(refusal) => Err(refusal),
            Admission::Pass | Admission::Wait(_) => Ok(None),
        }
    }

    /// Whether some closure of this layer has called [`RequestHead::parts`].
    #[inline]
    pub(crate) fn needs_parts(&self) -> bool {
        self.0.reporter.is(Switch::NeedsParts)
    }

    /// The first half of [`decide`](Self::decide): applies the common settings, then asks the guard.
    // Left to itself, the compiler calls this, and copies the head in and the permit out.
    #[inline(always)]
    pub(crate) fn ask<'a>(&'a self, mut request: RequestHead<'a>) -> Admission<G::Permit> {
        let Inner { reporter, hooks, guard, controls, .. } = &**self.0;
        request.reporter = Some(reporter);
        if controls.is_disabled() || hooks.skip.iter().any(|skip| skip(&request)) {
            reporter.trace("skipped");
            return Admission::Pass;
        }
        if let Some(refusal) = reporter.callers().screen(guard.key(), &request) {
            return Admission::Refuse(refusal.into());
        }
        let priority = match &hooks.priority {
            Some(find) => find(&request),
            None if G::USES_PRIORITY || controls.is_dropping() => {
                request.extensions.get().copied().unwrap_or_default()
            }
            None => Priority::default(),
        };
        if controls.drops(priority) {
            let refusal = Refusal::new(Reason::RandomShare, Duration::from_secs(1));
            return Admission::Refuse(refusal.into());
        }
        if let Some(credits) = &hooks.preflight_credits
            && credits.apply_to(&request)
        {
            return credits.admit(&request, || guard.admit(&request, priority));
        }
        guard.admit(&request, priority)
    }

    /// The second half: counts the admission, and applies shadow mode and the fallback to it.
    #[inline]
    pub(crate) fn record<'a>(
        &self,
        admission: &mut Admission<G::Permit>,
        request: impl FnOnce() -> RequestHead<'a>,
    ) {
        self.record_if(admission, request, || self.0.controls.enforces());
    }

    #[inline]
    fn record_if<'a>(
        &self,
        admission: &mut Admission<G::Permit>,
        request: impl FnOnce() -> RequestHead<'a>,
        enforces: impl FnOnce() -> bool,
    ) {
        match admission {
            Admission::Admit(_) => self.0.reporter.record_admitted(),
            Admission::Refuse(response) => {
                if !self.enforce(response, request(), !enforces()) {
                    *admission = Admission::Pass;
                }
            }
            Admission::Pass | Admission::Wait(_) => {}
        }
    }

    /// Counts a refusal and gives it the layer's fallback. Returns `false` if the request is to be
    /// admitted all the same.
    #[inline(never)]
    fn enforce(
        &self,
        response: &mut RefusalResponse,
        request: RequestHead<'_>,
        shadow: bool,
    ) -> bool {
        let Inner { reporter, hooks, guard, .. } = &**self.0;
        let request = Some(&request).filter(|request| !request.is_opaque);
        // A policy passes on the refusals of its rules, which have counted their callers.
        if let Some(request) = request.filter(|_| response.refusal.layer.is_none()) {
            reporter.callers().on_refusal(guard.key(), request, response, shadow);
        }
        reporter.record_refusal_of(&mut response.refusal, shadow, request);
        if shadow {
            reporter.record_admitted();
            return false;
        }
        // A fallback would hide the mistake in the server's set-up.
        if response.fallback.is_none() && response.refusal.reason() != Reason::NoPeerAddress {
            response.fallback.clone_from(&hooks.fallback);
        }
        true
    }
}

impl<G> Handle<G> {
    #[inline]
    pub(crate) fn mounts(&self) -> &Mounts {
        &self.0.mounts
    }
}

impl<G> Clone for Handle<G> {
    #[inline]
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<G> Deref for Handle<G> {
    type Target = G;

    #[inline]
    fn deref(&self) -> &G {
        &self.0.guard
    }
}

impl<G> fmt::Debug for Handle<G> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Handle").field(&self.0.reporter.name()).finish()
    }
}

/// The methods of every handle, written in terms of its `reporter` and `gauges`.
#[doc(hidden)]
#[macro_export]
macro_rules! __handle_methods {
    () => {
        /// The layer's name.
        pub fn name(&self) -> &str {
            self.reporter().name()
        }

        /// What the layer has counted, and what it holds now.
        pub fn stats(&self) -> $crate::Stats {
            self.reporter().stats(self.gauges())
        }

        /// Turns shadow mode on or off.
        pub fn set_shadow(&self, shadow: bool) {
            self.reporter().set_shadow(shadow);
        }

        /// With `false`, every request passes uncounted.
        pub fn set_enabled(&self, enabled: bool) {
            self.reporter().set_enabled(enabled);
        }

        /// Refuses this share of requests, from 0 to 1, at random and lowest priorities first.
        pub fn set_refuse_share(&self, share: f64) -> Result<(), $crate::BuildError> {
            self.reporter().set_refuse_share(share)
        }

        /// The share of requests being refused at random.
        pub fn refuse_share(&self) -> f64 {
            self.reporter().refuse_share()
        }

        /// Fills `Stats::latencies` from now on, at the cost of two clock readings a request.
        pub fn measure_latency(&self) {
            self.reporter().measure_latency();
        }

        /// Adds a listener, which may use this handle. It stays when the layer is replaced.
        pub fn on_event(&self, listener: impl Fn(&$crate::Event) + Send + Sync + 'static) {
            self.reporter().on_event(listener);
        }

        /// As `on_event`, for `Refused` and `WouldRefuse` alone, and with the request.
        pub fn on_refusal(
            &self,
            listener: impl Fn(&$crate::Event, &$crate::RequestHead<'_>) + Send + Sync + 'static,
        ) {
            self.reporter().on_refusal(listener);
        }
    };
}

impl<G: Guard> Handle<G> {
    __handle_methods!();
}
