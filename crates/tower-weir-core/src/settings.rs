//! The settings that every builder has.

use std::fmt;
use std::sync::Arc;

use http::request::Parts;

use crate::handle::Hooks;
use crate::key::AllowList;
use crate::report::{Controls, Label, Listener, event_listener, refusal_listener};
use crate::{
    BuildError, Clock, Event, Fallback, Guard, Handle, LayerKind, Priority, Reporter, RequestHead,
};

/// What every builder collects. [`common_settings!`](crate::common_settings) writes the methods.
#[derive(Clone, Default)]
#[expect(missing_docs, reason = "each field is described by the builder method that sets it")]
pub struct CommonSettings {
    pub name: Option<String>,
    pub clock: Option<Clock>,
    pub shadow: bool,
    pub disabled: bool,
    pub refuse_share: f64,
    pub reveal: bool,
    pub fallback: Option<Fallback>,
    pub allow: Vec<AllowList>,
    /// The reporter of a layer that the new one replaces: its name, clock, counts and listeners
    /// carry over.
    pub replaces: Option<Arc<Reporter>>,
    hooks: Hooks,
    listeners: Vec<Listener>,
}

impl CommonSettings {
    /// Adds a predicate for requests that pass uncounted.
    pub fn skip(&mut self, predicate: impl Fn(&Parts) -> bool + Send + Sync + 'static) {
        self.skip_by_head(move |request| predicate(&request.parts()));
    }

    /// The same for a predicate that does not need `Parts`, which is a little faster.
    pub fn skip_by_head(
        &mut self,
        predicate: impl Fn(&RequestHead<'_>) -> bool + Send + Sync + 'static,
    ) {
        self.hooks.skip.push(Arc::new(predicate));
    }

    /// Sets how a request's priority is found.
    pub fn priority(&mut self, priority: impl Fn(&Parts) -> Priority + Send + Sync + 'static) {
        self.hooks.priority = Some(Arc::new(move |request| priority(&request.parts())));
    }

    /// Adds a listener.
    pub fn on_event(&mut self, listener: impl Fn(&Event) + Send + Sync + 'static) {
        self.listeners.push(event_listener(listener));
    }

    /// Adds a listener that sees each refused request.
    pub fn on_refusal(
        &mut self,
        listener: impl Fn(&Event, &RequestHead<'_>) + Send + Sync + 'static,
    ) {
        self.listeners.push(refusal_listener(listener));
    }

    /// Checks the settings, and puts them around the guard that `make` gives. The layer that this one
    /// [replaces](Self::replaces) is not affected until [`Handle::activate`] is called.
    pub fn prepare<G: Guard>(
        self,
        kind: LayerKind,
        make: impl FnOnce(&Arc<Reporter>) -> Result<G, BuildError>,
    ) -> Result<Handle<G>, BuildError> {
        let Self {
            name,
            clock,
            shadow,
            disabled,
            refuse_share,
            reveal,
            fallback,
            allow,
            replaces,
            hooks,
            listeners,
        } = self;
        let label = Label::new(name.as_deref().unwrap_or(kind.as_str()))?;
        BuildError::check_share("refuse_share", refuse_share)?;
        let preflight_credits = (kind == LayerKind::RateLimit).then(Arc::default);
        let mut hooks = Hooks { fallback, preflight_credits, ..hooks };
        for list in allow {
            hooks.skip.push(list.0?);
        }
        let mut controls = Controls::new(shadow, disabled, refuse_share);
        controls.reveal = reveal;
        let controls = Arc::new(controls);
        let reporter = replaces.unwrap_or_else(|| {
            let reporter = Reporter::new(kind, label, clock.unwrap_or_default());
            reporter.apply(&controls, &listeners);
            Arc::new(reporter)
        });
        let guard = make(&reporter)?;
        Ok(Handle::new(guard, reporter, hooks, controls, listeners))
    }

    /// [Prepares](Self::prepare) the layer and activates it.
    pub fn build<G: Guard>(
        self,
        kind: LayerKind,
        make: impl FnOnce(&Arc<Reporter>) -> Result<G, BuildError>,
    ) -> Result<Handle<G>, BuildError> {
        self.prepare(kind, make).inspect(Handle::activate)
    }
}

impl fmt::Debug for CommonSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CommonSettings").field("name", &self.name).finish_non_exhaustive()
    }
}

/// Writes the common methods inside the `impl` of a builder that has a field `settings`.
///
/// `common_settings!(without refusals)` leaves out those that only a refusing layer can honour.
#[macro_export]
macro_rules! common_settings {
    () => {
        $crate::common_settings!(without refusals);

        /// Answers with this in place of a refusal: an `http::Response` or a `Fallback`.
        pub fn fallback(mut self, fallback: impl Into<$crate::Fallback>) -> Self {
            self.settings.fallback = Some(fallback.into());
            self
        }

        /// Says how much each request matters. Without it, a request has the `Priority` in its
        /// extensions, or else `Priority::Normal`.
        pub fn priority(
            mut self,
            priority: impl Fn(&$crate::__private::Parts) -> $crate::Priority + Send + Sync + 'static,
        ) -> Self {
            self.settings.priority(priority);
            self
        }

        /// Refuses this share of requests, from 0 to 1, at random and lowest priorities first.
        pub fn refuse_share(mut self, share: f64) -> Self {
            self.settings.refuse_share = share;
            self
        }
    };
    (without refusals) => {
        /// Names the layer in metrics, logs and refusals.
        pub fn name(mut self, name: impl Into<String>) -> Self {
            self.settings.name = Some(name.into());
            self
        }

        /// Lets matching requests pass uncounted. Each call adds a predicate.
        pub fn skip(
            mut self,
            predicate: impl Fn(&$crate::__private::Parts) -> bool + Send + Sync + 'static,
        ) -> Self {
            self.settings.skip(predicate);
            self
        }

        /// Lets listed keys or networks pass uncounted. Each call adds a list.
        pub fn allow(mut self, list: $crate::key::AllowList) -> Self {
            self.settings.allow.push(list);
            self
        }

        /// Counts and reports as usual, but refuses and delays nothing.
        pub fn shadow(mut self, shadow: bool) -> Self {
            self.settings.shadow = shadow;
            self
        }

        /// With `false`, every request passes uncounted. The layer's type stays the same.
        pub fn enabled(mut self, enabled: bool) -> Self {
            self.settings.disabled = !enabled;
            self
        }

        /// Calls `listener` on each event, on the request's own task and outside any lock.
        pub fn on_event(
            mut self,
            listener: impl Fn(&$crate::Event) + Send + Sync + 'static,
        ) -> Self {
            self.settings.on_event(listener);
            self
        }

        /// As `on_event`, for `Refused` and `WouldRefuse` alone, and with the request.
        pub fn on_refusal(
            mut self,
            listener: impl Fn(&$crate::Event, &$crate::RequestHead<'_>) + Send + Sync + 'static,
        ) -> Self {
            self.settings.on_refusal(listener);
            self
        }

        /// Says that the key is no secret, so that a monitor may show its values in place of
        /// fingerprints.
        pub fn reveal(mut self, reveal: bool) -> Self {
            self.settings.reveal = reveal;
            self
        }

        /// Reads the time from `clock`. `Clock::tokio()` follows tokio's paused time.
        pub fn clock(mut self, clock: $crate::Clock) -> Self {
            self.settings.clock = Some(clock);
            self
        }
    };
}
