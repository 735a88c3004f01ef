//! What code adds to a policy.

use std::fmt;
use std::path::{self, Path};
use std::sync::Arc;

use tower_weir_config::{Match, PolicyError, PolicyFile, WatchList};
use tower_weir_core::{Clock, Event};

use crate::rule::AnyRule;
use crate::{PolicyLayer, Rule};

pub(crate) type Listener = Arc<dyn Fn(&Event) + Send + Sync>;

/// Builds a [`PolicyLayer`] from rules made in code, from a file, or from both. What is given here
/// stays through every reload.
///
/// ```
/// # use tower_weir_config::Match;
/// # use tower_weir_policy::PolicyLayer;
/// # use tower_weir_rate::{Rate, RateLimitLayer};
/// # use tower_weir_shed::LoadShedLayer;
/// let policy = PolicyLayer::builder()
///     .exempt(Match::any().path("/healthz")?)
///     .rule(Match::any().prefix("/api")?, RateLimitLayer::new(Rate::per_second(100)))
///     .rule(Match::any(), LoadShedLayer::new())
///     .build();
/// # Ok::<(), tower_weir_core::BuildError>(())
/// ```
#[derive(Default)]
#[must_use]
pub struct PolicyBuilder {
    pub(crate) rules: Vec<(Match, AnyRule)>,
    pub(crate) exempt: Vec<Match>,
    pub(crate) listeners: Vec<Listener>,
    pub(crate) clock: Option<Clock>,
}

impl PolicyBuilder {
    /// Applies `layer` to the requests that match, ahead of a file's rules of the same kind.
    pub fn rule(mut self, requests: Match, layer: impl Into<Rule>) -> Self {
        self.rules.push((requests, layer.into().0));
        self
    }

    /// Lets the requests that match pass every rule uncounted.
    pub fn exempt(mut self, requests: Match) -> Self {
        self.exempt.push(requests);
        self
    }

    /// Calls `listener` on each event of each rule, and after each reload.
    pub fn on_event(mut self, listener: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        self.listeners.push(Arc::new(listener));
        self
    }

    /// The clock of a file's rules. `Clock::tokio()` follows tokio's paused time.
    pub fn clock(self, clock: Clock) -> Self {
        Self { clock: Some(clock), ..self }
    }

    /// The rules made in code, alone.
    pub fn build(self) -> PolicyLayer {
        self.load(&PolicyFile::default()).expect("an empty file has no mistakes")
    }

    /// With the policy in `text`.
    pub fn parse(self, text: &str) -> Result<PolicyLayer, PolicyError> {
        self.load(&text.parse()?)
    }

    /// With the policy in a file that has been read, and is not watched.
    pub fn load(self, file: &PolicyFile) -> Result<PolicyLayer, PolicyError> {
        let layer = PolicyLayer::without_rules(self, file);
        layer.0.reloader.load(file, &layer.0.serving)?;
        layer.0.reloader.update_monitor();
        Ok(layer)
    }

    /// With the policy in a file, which is read again whenever it changes.
    pub fn watch(self, path: impl AsRef<Path>) -> Result<PolicyLayer, PolicyError> {
        let given = path.as_ref();
        let unwatchable =
            |error| PolicyError::new(given.display(), format!("cannot be read: {error}"));
        // The app may change its working directory later.
        let path = path::absolute(given).map_err(unwatchable)?;
        let mut files = WatchList::default();
        files.add(&path);
        let file = PolicyFile::read(given)?;
        if file.source.is_blank() {
            tracing::warn!(target: "tower_weir", "{} is empty, so it has no rules", given.display());
        }
        let layer = self.load(&file)?;
        let reloader = layer.0.reloader.clone();
        let serving = layer.0.serving.clone();
        let watcher = files.watch(move |files| {
            let file = PolicyFile::read_non_empty(&path);
            if files.is_being_written() {
                return;
            }
            let referenced = file.as_ref().map(PolicyFile::referenced_files).unwrap_or_default();
            // If the reload fails, the fix may be made in one of these files. They are added before
            // they are read, so that a fix made during the reload is seen too.
            referenced.iter().for_each(|other| files.add(other));
            // A failure has been logged and alerted. A policy that loads follows them by itself.
            if reloader.reload(file, &serving).is_ok() {
                files.retain(|watched| watched == path);
            }
        });
        *layer.0.watcher.lock() = Some(watcher.map_err(unwatchable)?);
        Ok(layer)
    }
}

impl fmt::Debug for PolicyBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PolicyBuilder").field("rules", &self.rules).finish_non_exhaustive()
    }
}
