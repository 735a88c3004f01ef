//! A guard inside the settings that all layers share.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_utils::CachePadded;
use http::request::Parts;

use crate::report::{Listener, Switch};
use crate::{
    Admission, BuildError, Denial, Event, Fallback, Gauges, Guard, Priority, Reason, Refusal,
    Reporter, Stats,
};

pub(crate) type Predicate = Arc<dyn Fn(&Parts) -> bool + Send + Sync>;
type Ranking = Arc<dyn Fn(&Parts) -> Priority + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) struct Hooks {
    pub(crate) skip: Vec<Predicate>,
    pub(crate) priority: Option<Ranking>,
    pub(crate) fallback: Option<Fallback>,
}

/// Reads a running layer's statistics and changes its settings. Clones refer to the same layer.
///
/// It dereferences to the layer's guard, which has the methods particular to its kind.
// Padded, so that the reference count, which every request writes, has a cache line to itself.
pub struct Handle<G>(Arc<CachePadded<Shared<G>>>);

struct Shared<G> {
    reporter: Arc<Reporter>,
    hooks: Hooks,
    guard: G,
}

impl<G: Guard> Handle<G> {
    pub(crate) fn new(guard: G, reporter: Arc<Reporter>, hooks: Hooks) -> Self {
        Self(Arc::new(CachePadded::new(Shared { reporter, hooks, guard })))
    }

    /// The layer's name, clock and counts.
    #[inline]
    pub fn reporter(&self) -> &Arc<Reporter> {
        &self.0.reporter
    }

    #[inline]
    fn gauges(&self) -> Gauges {
        self.0.guard.gauges()
    }

    /// Puts a request to the layer, as its service does. The answer of a wait goes to
    /// [`conclude`](Self::conclude).
    #[doc(hidden)]
    #[inline(always)]
    pub fn decide(&self, request: &Parts) -> Admission<G::Permit> {
        let mut admission = self.screen(request);
        self.account(&mut admission);
        admission
    }

    /// The first half of [`decide`](Self::decide): the switches, the hooks and the guard.
    #[inline(always)]
    pub(crate) fn screen(&self, request: &Parts) -> Admission<G::Permit> {
        let Shared { reporter, hooks, guard } = &**self.0;
        if !reporter.is_enabled() || hooks.skip.iter().any(|skip| skip(request)) {
            return Admission::Pass;
        }
        let priority = hooks.priority.as_ref().map_or(Priority::Normal, |rank| rank(request));
        if reporter.is(Switch::Lever) && reporter.lever.refuses(priority) {
            let refusal = Refusal::new(Reason::RandomShare, Duration::from_secs(1));
            return Admission::Refuse(refusal.into());
        }
        guard.admit(request, priority)
    }

    /// The second half: counts the answer where it lies, and applies shadow mode and the fallback.
    #[inline(always)]
    pub(crate) fn account(&self, admission: &mut Admission<G::Permit>) {
        match admission {
            Admission::Admit(_) => self.0.reporter.admitted(),
            Admission::Refuse(denial) => {
                if !self.upholds(denial) {
                    *admission = Admission::Pass;
                }
            }
            Admission::Pass | Admission::Wait(_) => {}
        }
    }

    /// Counts the answer of a wait, and applies shadow mode and the fallback.
    #[doc(hidden)]
    pub fn conclude(&self, answer: Result<G::Permit, Denial>) -> Result<Option<G::Permit>, Denial> {
        let mut admission = answer.into();
        self.account(&mut admission);
        match admission {
            Admission::Admit(permit) => Ok(Some(permit)),
            Admission::Refuse(denial) => Err(denial),
            Admission::Pass | Admission::Wait(_) => Ok(None),
        }
    }

    #[inline(never)]
    fn upholds(&self, denial: &mut Denial) -> bool {
        if !self.0.reporter.refused(&mut denial.refusal) {
            self.0.reporter.admitted();
            return false;
        }
        // A fallback would hide the mistake in the server's set-up.
        if denial.fallback.is_none() && denial.refusal.reason() != Reason::NoPeerAddress {
            denial.fallback.clone_from(&self.0.hooks.fallback);
        }
        true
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

/// A handle on a layer of any kind.
#[derive(Clone)]
pub struct AnyHandle {
    reporter: Arc<Reporter>,
    gauges: Arc<dyn Fn() -> Gauges + Send + Sync>,
}

impl AnyHandle {
    /// The layer's name, clock and counts.
    pub fn reporter(&self) -> &Arc<Reporter> {
        &self.reporter
    }

    fn gauges(&self) -> Gauges {
        (self.gauges)()
    }
}

impl<G: Guard> From<Handle<G>> for AnyHandle {
    fn from(handle: Handle<G>) -> Self {
        Self { reporter: handle.reporter().clone(), gauges: Arc::new(move || handle.gauges()) }
    }
}

impl fmt::Debug for AnyHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AnyHandle").field(&self.name()).finish()
    }
}

macro_rules! controls {
    () => {
        /// The layer's name.
        pub fn name(&self) -> &str {
            self.reporter().name()
        }

        /// What the layer has counted, and what it holds now.
        pub fn stats(&self) -> Stats {
            self.reporter().stats(self.gauges())
        }

        /// Turns shadow mode on or off.
        pub fn set_shadow(&self, shadow: bool) {
            self.reporter().set(Switch::Shadow, shadow);
        }

        /// With `false`, every request passes uncounted.
        pub fn set_enabled(&self, enabled: bool) {
            self.reporter().set(Switch::Off, !enabled);
        }

        /// Refuses this share of requests, from 0 to 1, at random and lowest priorities first.
        pub fn set_refuse_share(&self, share: f64) -> Result<(), BuildError> {
            self.reporter().set_refuse_share(share)
        }

        /// The share of requests being refused at random.
        pub fn refuse_share(&self) -> f64 {
            self.reporter().lever.share()
        }

        /// Fills [`Stats::latencies`] from now on, for two more clock readings a request.
        pub fn measure_latency(&self) {
            self.reporter().set(Switch::Timed, true);
        }

        /// Adds a listener, which may use this handle.
        pub fn on_event(&self, listener: impl Fn(&Event) + Send + Sync + 'static) {
            self.reporter().listen(&(Arc::new(listener) as Listener));
        }
    };
}

impl<G: Guard> Handle<G> {
    controls!();
}

impl AnyHandle {
    controls!();
}
