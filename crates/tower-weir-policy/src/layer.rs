//! The layer and its handle.

use std::fmt;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use parking_lot::Mutex;
use tower_weir_breaker::CircuitBreakerHandle;
use tower_weir_concurrency::ConcurrencyHandle;
use tower_weir_config::{Live, PolicyError, PolicyFile, Watcher};
use tower_weir_core::{
    Admission, AnyHandle, CommonSettings, Gauges, Guard, Handle, Priority, Reporter, guard_layer,
};
use tower_weir_monitor::Monitor;
use tower_weir_rate::{BandwidthHandle, RateLimitHandle};
use tower_weir_shed::LoadShedHandle;

use crate::reload::{Lineage, Next, Running};
use crate::rule::{AnyRule, Kind};
use crate::rule_set::RuleSet;
use crate::{PolicyBuilder, PolicyPermit};

guard_layer! {
    /// Applies a whole policy: every rule that matches a request, in the order rate limit,
    /// bandwidth, concurrency, load shed, circuit breaker.
    ///
    /// The layer and its clones share their counts, so one policy can guard an axum router and a
    /// tonic server together.
    ///
    /// ```
    /// # use tower_weir_policy::PolicyLayer;
    /// let policy: PolicyLayer = r#"
    ///     [[rate_limit]]
    ///     name = "sign-in"
    ///     path = "/login"
    ///     rate = "5/min"
    ///     key = "client-ip"
    /// "#.parse()?;
    /// # Ok::<(), tower_weir_config::PolicyError>(())
    /// ```
    pub struct PolicyLayer(PolicyGuard);

    /// A service behind a [`PolicyLayer`].
    pub struct Policy<S>;

    /// The live handle of a [`PolicyLayer`]. It counts and switches the policy as a whole, and
    /// [`PolicyGuard`] leads to each rule.
    pub struct PolicyHandle;
}

impl PolicyLayer {
    /// The policy in a file, which is read again whenever it changes. A bad change leaves the last
    /// good policy serving. It needs no tokio runtime.
    pub fn watch(path: impl AsRef<Path>) -> Result<Self, PolicyError> {
        Self::builder().watch(path)
    }

    /// The policy in a file that has been read, and is not watched.
    pub fn from_file(file: &PolicyFile) -> Result<Self, PolicyError> {
        Self::builder().load(file)
    }

    /// Finds the first mistake in a file, and starts nothing.
    pub fn check(file: &PolicyFile) -> Result<(), PolicyError> {
        Self::builder().without_rules(file).prepare(file).map(drop)
    }

    /// A builder, for rules made in code, listeners and a clock.
    pub fn builder() -> PolicyBuilder {
        PolicyBuilder::default()
    }

    /// The monitor that has the policy's rules and `[[alert]]`s. It serves the admin page, and can
    /// watch other layers too.
    pub fn monitor(&self) -> Monitor {
        self.0.lineage().monitor()
    }

    /// Checks `file` as the next version of this policy, and changes nothing yet. It is for a
    /// program that reloads settings of its own in the same step.
    pub fn prepare(&self, file: &PolicyFile) -> Result<Prepared, PolicyError> {
        Ok(Prepared { next: self.0.lineage().prepare(file)?, old: self.clone() })
    }

    /// Tells the log, the listeners and the monitor how a reload by [`prepare`](Self::prepare)
    /// ended.
    pub fn report_reload(&self, failure: Option<&PolicyError>) {
        self.0.lineage().report(failure);
    }

    pub(crate) fn new(
        settings: CommonSettings,
        parts: impl FnOnce(&Arc<Reporter>) -> (Arc<Lineage>, Arc<RuleSet>),
    ) -> Self {
        let handle = settings.build(tower_weir_core::LayerKind::Policy, |reporter| {
            let (lineage, rules) = parts(reporter);
            let running = Arc::new(Running { rules: Live::new(rules), lineage });
            Ok(PolicyGuard { running, watcher: Mutex::default() })
        });
        Self(handle.expect("the default settings are valid"))
    }
}

/// The next version of a policy, checked and not yet in effect.
#[must_use]
pub struct Prepared {
    next: Next,
    old: PolicyLayer,
}

impl Prepared {
    /// A layer whose rules have taken over the counts, slots and breaker states of the old layer's.
    ///
    /// The old layer's numbers change with them, so stop using it, and then call
    /// [`report_reload`](PolicyLayer::report_reload).
    pub fn commit(self) -> PolicyLayer {
        let (old, mut settings) = (self.old.0, CommonSettings::default());
        settings.replaces = Some(old.reporter().clone());
        settings.shadow = old.reporter().is_shadow();
        settings.disabled = !old.reporter().is_enabled();
        settings.refuse_share = old.refuse_share();
        PolicyLayer::new(settings, |_| (old.lineage().clone(), old.lineage().apply(self.next)))
    }
}

impl fmt::Debug for Prepared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Prepared").finish_non_exhaustive()
    }
}

impl FromStr for PolicyLayer {
    type Err = PolicyError;

    fn from_str(text: &str) -> Result<Self, PolicyError> {
        Self::builder().parse(text)
    }
}

/// A running policy, as its handle shows it.
///
/// A rule's handle goes on working until a reload changes that rule. After that, ask for it again.
#[derive(Debug)]
pub struct PolicyGuard {
    pub(crate) running: Arc<Running>,
    pub(crate) watcher: Mutex<Option<Watcher>>,
}

impl PolicyGuard {
    /// Puts the policy in `text` into effect, as a changed file would be.
    pub fn reload(&self, text: &str) -> Result<(), PolicyError> {
        self.running.reload(PolicyFile::parse_non_empty(text))
    }

    /// Every rule, in the order in which they apply.
    pub fn rules(&self) -> Vec<AnyHandle> {
        self.lineage().rules().rules.iter().map(AnyRule::any_handle).collect()
    }

    /// The `[[rate_limit]]` with this name.
    pub fn rate_limit(&self, name: &str) -> Option<RateLimitHandle> {
        self.rule(name)
    }

    /// The `[[bandwidth]]` with this name.
    pub fn bandwidth(&self, name: &str) -> Option<BandwidthHandle> {
        self.rule(name)
    }

    /// The `[[concurrency]]` with this name.
    pub fn concurrency(&self, name: &str) -> Option<ConcurrencyHandle> {
        self.rule(name)
    }

    /// The `[[load_shed]]` with this name.
    pub fn load_shed(&self, name: &str) -> Option<LoadShedHandle> {
        self.rule(name)
    }

    /// The `[[circuit_breaker]]` with this name.
    pub fn circuit_breaker(&self, name: &str) -> Option<CircuitBreakerHandle> {
        self.rule(name)
    }

    fn rule<G: Kind, H: From<Handle<G>>>(&self, name: &str) -> Option<H> {
        let set = self.lineage().rules();
        set.rules
            .iter()
            .filter_map(G::handle)
            .find(|handle| handle.name() == name)
            .cloned()
            .map(H::from)
    }

    fn lineage(&self) -> &Arc<Lineage> {
        &self.running.lineage
    }
}

impl Guard for PolicyGuard {
    type Permit = PolicyPermit;

    #[inline]
    fn admit(
        &self,
        request: &tower_weir_core::RequestHead<'_>,
        _: Priority,
    ) -> Admission<PolicyPermit> {
        let mut admission =
            self.running.rules.with(|rules| rules.admit(&request.parts(), request.mount));
        if self.lineage().reporter.is_shadow() {
            match &mut admission {
                Admission::Wait(_) => admission = Admission::Admit(PolicyPermit::default()),
                Admission::Admit(permit) => permit.release_bandwidth(),
                Admission::Pass | Admission::Refuse(_) => {}
            }
        }
        admission
    }

    fn gauges(&self) -> Gauges {
        Gauges::default()
    }
}
