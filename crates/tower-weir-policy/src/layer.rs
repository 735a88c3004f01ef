//! The layer and its handle.

use std::fmt;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tower_weir_config::{PolicyError, PolicyFile, Watcher};
use tower_weir_core::{
    Admission, AnyHandle, CommonSettings, Gauges, Guard, LayerKind, Priority, Reporter,
    RequestHead, guard_layer,
};
use tower_weir_monitor::Monitor;

use crate::reload::Reloader;
use crate::rule::{AnyRule, RuleKind};
use crate::rule_set::RuleSet;
use crate::version::Version;
use crate::{PolicyBuilder, PolicyPermit, lint};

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

    /// Reloads a running [`PolicyLayer`], leads to the handle of each of its rules, and counts and
    /// switches the policy as a whole.
    ///
    /// A rule's handle goes on working until a reload changes that rule. After that, ask for it
    /// again.
    ///
    /// ```
    /// # use tower_weir_policy::PolicyLayer;
    /// let policy: PolicyLayer = "[[concurrency]]\nname = 'all'\nmax = 100".parse()?;
    /// let handle = policy.handle();
    /// handle.reload("[[concurrency]]\nname = 'all'\nmax = 200")?;
    /// handle.concurrency("all").expect("the policy has it").set_shadow(true);
    /// # Ok::<(), tower_weir_config::PolicyError>(())
    /// ```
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
    ///
    /// A part that can never have an effect, such as a key listed in two plans, counts as a mistake
    /// here. Loading the file only logs it.
    pub fn check(file: &PolicyFile) -> Result<(), PolicyError> {
        Version::build(file, &Self::builder(), &Version::default())?;
        lint::warnings(file).into_iter().next().map_or(Ok(()), Err)
    }

    /// A builder, for rules made in code, listeners and a clock.
    pub fn builder() -> PolicyBuilder {
        PolicyBuilder::default()
    }

    /// The monitor that has the policy's rules and `[[alert]]`s. It serves the admin page, and can
    /// watch other layers too.
    pub fn monitor(&self) -> Monitor {
        self.0.reloader.monitor()
    }

    /// Checks `file` as the next version of this policy, and changes nothing yet. It is for a
    /// program that reloads settings of its own in the same step.
    pub fn prepare(&self, file: &PolicyFile) -> Result<Prepared, PolicyError> {
        let version = self.0.reloader.prepare(file)?;
        let old = self.0.reporter();
        let mut settings = CommonSettings::default();
        settings.replaces = Some(old.clone());
        settings.shadow = old.is_shadow();
        settings.disabled = !old.is_enabled();
        settings.refuse_share = old.refuse_share();
        let layer = Self::with_rules(settings, version.set.clone(), |_| self.0.reloader.clone());
        Ok(Prepared { layer, version })
    }

    /// Tells the log, the listeners and the monitor how a reload by [`prepare`](Self::prepare)
    /// ended.
    pub fn report_reload(&self, failure: Option<&PolicyError>) {
        self.0.reloader.report(failure);
    }

    pub(crate) fn without_rules(in_code: PolicyBuilder, file: &PolicyFile) -> Self {
        let mut settings = CommonSettings::default();
        settings.clock.clone_from(&in_code.clock);
        let reloader = |reporter: &_| Arc::new(Reloader::new(in_code, file, reporter));
        let layer = Self::with_rules(settings, Arc::default(), reloader);
        layer.0.activate();
        layer
    }

    fn with_rules(
        settings: CommonSettings,
        rules: Arc<RuleSet>,
        reloader: impl FnOnce(&Arc<Reporter>) -> Arc<Reloader>,
    ) -> Self {
        let handle = settings.prepare(LayerKind::Policy, |reporter| {
            let serving = Arc::new(ArcSwap::new(rules));
            Ok(PolicyGuard { serving, reloader: reloader(reporter), watcher: Mutex::default() })
        });
        Self(handle.expect("the default settings are valid"))
    }
}

/// The next version of a policy, checked and not yet in effect. Dropping it changes nothing.
///
/// ```
/// # use tower_weir_policy::PolicyLayer;
/// let old: PolicyLayer = "[[concurrency]]\nmax = 100".parse()?;
/// let next = old.prepare(&"[[concurrency]]\nmax = 200".parse()?)?;
/// // Switch requests to `next.layer()` here, in one step with the program's other changes.
/// let new = next.commit();
/// new.report_reload(None);
/// # Ok::<(), tower_weir_config::PolicyError>(())
/// ```
#[must_use]
pub struct Prepared {
    layer: PolicyLayer,
    version: Version,
}

impl Prepared {
    /// The new layer. Its rules share their counts, slots and breaker states with the old layer's.
    pub fn layer(&self) -> &PolicyLayer {
        &self.layer
    }

    /// Completes the reload: waiting requests get the new numbers, and the handles lead to the new
    /// rules. Stop using the old layer first, and call
    /// [`report_reload`](PolicyLayer::report_reload) afterwards.
    pub fn commit(self) -> PolicyLayer {
        self.layer.0.activate();
        self.layer.0.reloader.commit(self.version);
        self.layer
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

// The methods that find a rule of each kind by name are declared with the kinds, in `rule.rs`.
impl PolicyHandle {
    /// Puts the policy in `text` into effect, as a changed file would be.
    pub fn reload(&self, text: &str) -> Result<(), PolicyError> {
        self.reloader.reload(PolicyFile::parse_non_empty(text), &self.serving)
    }

    /// Every rule, in the order in which they apply.
    pub fn rules(&self) -> Vec<AnyHandle> {
        self.reloader.rules().rules.iter().map(AnyRule::any_handle).collect()
    }

    pub(crate) fn find<G: RuleKind>(&self, name: &str) -> Option<G::Handle> {
        let set = self.reloader.rules();
        let found = set.rules.iter().filter_map(G::handle).find(|handle| handle.name() == name);
        found.cloned().map(Into::into)
    }
}

/// The [`Guard`] of a [`PolicyLayer`].
#[derive(Debug)]
pub struct PolicyGuard {
    /// The rules that requests meet. The thread that watches the file shares it.
    pub(crate) serving: Arc<ArcSwap<RuleSet>>,
    pub(crate) reloader: Arc<Reloader>,
    pub(crate) watcher: Mutex<Option<Watcher>>,
}

impl Guard for PolicyGuard {
    type Permit = PolicyPermit;

    #[inline]
    fn admit(&self, request: &RequestHead<'_>, _: Priority) -> Admission<PolicyPermit> {
        let mut admission = self.serving.load().admit(&request.parts(), request.mount);
        if self.reloader.reporter.is_shadow() {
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
