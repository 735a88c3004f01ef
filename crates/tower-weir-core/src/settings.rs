//! The settings that every builder has.

use std::fmt;
use std::sync::Arc;

use http::request::Parts;

use crate::handle::{Hooks, Predicate};
use crate::key::AllowList;
use crate::report::{Label, Listener, Switch};
use crate::{BuildError, Clock, Event, Fallback, Guard, Handle, Priority, Reporter};

/// What every builder collects. [`shared_settings!`](crate::shared_settings) writes the methods.
#[derive(Clone, Default)]
#[expect(missing_docs, reason = "each field is described by the builder method that sets it")]
pub struct Settings {
    pub name: Option<String>,
    pub clock: Option<Clock>,
    pub shadow: bool,
    pub disabled: bool,
    pub refuse_share: f64,
    pub fallback: Option<Fallback>,
    pub allow: Vec<AllowList>,
    /// The reporter of a layer that the new one replaces: its name, clock, counts and listeners
    /// carry over.
    pub replaces: Option<Arc<Reporter>>,
    hooks: Hooks,
    listeners: Vec<Listener>,
}

impl Settings {
    /// Adds a predicate for requests that pass uncounted.
    pub fn skip(&mut self, predicate: impl Fn(&Parts) -> bool + Send + Sync + 'static) {
        self.hooks.skip.push(Arc::new(predicate));
    }

    /// Sets how a request's priority is found.
    pub fn priority(&mut self, priority: impl Fn(&Parts) -> Priority + Send + Sync + 'static) {
        self.hooks.priority = Some(Arc::new(priority));
    }

    /// Adds a listener.
    pub fn on_event(&mut self, listener: impl Fn(&Event) + Send + Sync + 'static) {
        self.listeners.push(Arc::new(listener));
    }

    /// Checks the settings, and puts them around the guard that `make` gives. `kind` is also the
    /// default name.
    pub fn build<G: Guard>(
        self,
        kind: &'static str,
        make: impl FnOnce(&Arc<Reporter>) -> Result<G, BuildError>,
    ) -> Result<Handle<G>, BuildError> {
        let label = Label::new(self.name.as_deref().unwrap_or(kind))?;
        BuildError::check_share("refuse_share", self.refuse_share)?;
        let mut hooks = Hooks { fallback: self.fallback, ..self.hooks };
        for list in self.allow {
            let predicate: Predicate = list.0?;
            hooks.skip.push(predicate);
        }
        let reporter = self.replaces.unwrap_or_else(|| {
            Arc::new(Reporter::new(kind, label, self.clock.unwrap_or_default()))
        });
        let guard = make(&reporter)?;
        reporter.set(Switch::Shadow, self.shadow);
        reporter.set(Switch::Off, self.disabled);
        reporter.set_refuse_share(self.refuse_share)?;
        self.listeners.iter().for_each(|listener| reporter.listen(listener));
        Ok(Handle::new(guard, reporter, hooks))
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings").field("name", &self.name).finish_non_exhaustive()
    }
}

/// Writes the shared methods inside the `impl` of a builder that has a field `settings`.
///
/// `shared_settings!(without refusals)` leaves out those that only a refusing layer can honour.
#[macro_export]
macro_rules! shared_settings {
    () => {
        $crate::shared_settings!(without refusals);

        /// Answers with this in place of a refusal: an `http::Response` or a `Fallback`.
        pub fn fallback(mut self, fallback: impl Into<$crate::Fallback>) -> Self {
            self.settings.fallback = Some(fallback.into());
            self
        }

        /// Says how much each request matters. Without it, all are `Priority::Normal`.
        pub fn priority(
            mut self,
            priority: impl Fn(&$crate::reexports::Parts) -> $crate::Priority + Send + Sync + 'static,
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
            predicate: impl Fn(&$crate::reexports::Parts) -> bool + Send + Sync + 'static,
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

        /// Reads the time from `clock`. `Clock::tokio()` follows tokio's paused time.
        pub fn clock(mut self, clock: $crate::Clock) -> Self {
            self.settings.clock = Some(clock);
            self
        }
    };
}
