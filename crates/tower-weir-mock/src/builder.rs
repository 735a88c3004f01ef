//! A mock's settings, and the loading of its files at the start and after each change.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arc_swap::ArcSwap;
use tower_weir_config::{
    Located, MockSettings, MockSource, PolicyFile, Route, SourceFile, WatchList,
};

use crate::api::Api;
use crate::rules::Rules;
use crate::snapshot::{Snapshot, State};
use crate::{Mock, MockError};

/// Settings for a [`Mock`].
///
/// ```no_run
/// # use tower_weir_mock::Mock;
/// let mock = Mock::builder()
///     .description("petstore.yaml")
///     .rules("[[mock]]\ndelay = '20ms..80ms'")
///     .stateful(true)
///     .check_security(true)
///     .build()?;
/// # Ok::<(), tower_weir_mock::MockError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct MockBuilder {
    description: Option<PathBuf>,
    root: Option<PathBuf>,
    rules: Option<String>,
    rules_files: Vec<PathBuf>,
    /// The gateway's policy. The gateway watches that file itself, and builds a new mock.
    policy: Option<Arc<PolicyFile>>,
    /// A gateway's route whose `respond` is all that the mock has.
    route: Option<(Located<Route>, SourceFile)>,
    options: Options,
    watch: bool,
}

/// How requests are answered. The builder's methods of the same names explain most.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Options {
    pub(crate) validate: bool,
    pub(crate) vary: bool,
    pub(crate) stateful: bool,
    pub(crate) check_security: bool,
    pub(crate) control_paths: bool,
    /// Whether calls are kept for [`Mock::calls`].
    pub(crate) records: bool,
    /// Whether a page from any origin may call the mock.
    pub(crate) cors: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            validate: true,
            vary: false,
            stateful: false,
            check_security: false,
            control_paths: false,
            records: true,
            cors: true,
        }
    }
}

impl Default for MockBuilder {
    fn default() -> Self {
        Self {
            description: None,
            root: None,
            rules: None,
            rules_files: Vec::new(),
            policy: None,
            watch: true,
            route: None,
            options: Options::default(),
        }
    }
}

impl MockBuilder {
    /// An OpenAPI 3 or Swagger 2.0 file, in YAML or JSON.
    pub fn description(mut self, path: impl Into<PathBuf>) -> Self {
        self.description = Some(path.into());
        self
    }

    /// `[[mock]]` rules, as TOML text. They come before those of any file.
    pub fn rules(mut self, text: impl Into<String>) -> Self {
        self.rules = Some(text.into());
        self
    }

    /// Adds the `[[mock]]` rules of a policy file, after those given so far.
    pub fn rules_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.rules_files.push(path.into());
        self
    }

    /// A file of rules if its name ends in `.toml`, or else a description.
    pub fn file(self, path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        match path.extension() {
            Some(extension) if extension.eq_ignore_ascii_case("toml") => self.rules_file(path),
            _ => self.description(path),
        }
    }

    pub(crate) fn for_policy(MockSource(settings): &MockSource, policy: &PolicyFile) -> Self {
        let MockSettings { file, root, validate, vary, stateful, check_security } = settings;
        let builder = Self {
            policy: Some(Arc::new(policy.clone())),
            root: root.as_ref().map(|root| policy.source.resolve(root)),
            options: Options {
                validate: validate.unwrap_or(true),
                vary: vary.unwrap_or(false),
                stateful: stateful.unwrap_or(false),
                check_security: check_security.unwrap_or(false),
                records: false,
                ..Options::default()
            },
            ..Self::default()
        };
        match file {
            Some(file) => builder.file(policy.source.resolve(file)),
            None => builder,
        }
    }

    pub(crate) fn for_respond(route: &Located<Route>, source: &SourceFile) -> Self {
        Self {
            route: Some((route.clone(), source.clone())),
            options: Options { records: false, cors: false, ..Options::default() },
            watch: route.respond.iter().any(|answer| answer.file.is_some()),
            ..Self::default()
        }
    }

    /// The folder that the description's references may reach. By default, its own.
    pub fn root(mut self, folder: impl Into<PathBuf>) -> Self {
        self.root = Some(folder.into());
        self
    }

    /// Whether a request that breaks the description gets a 4xx. On by default.
    pub fn validate(mut self, validate: bool) -> Self {
        self.options.validate = validate;
        self
    }

    /// Whether to generate a new body for every request, in place of examples too.
    pub fn vary(mut self, vary: bool) -> Self {
        self.options.vary = vary;
        self
    }

    /// Whether what is created can then be read, listed, changed and deleted. Off by default.
    pub fn stateful(mut self, stateful: bool) -> Self {
        self.options.stateful = stateful;
        self
    }

    /// Whether a request without the credentials that the description's `security` names gets a
    /// 401. Any value is accepted. Off by default.
    pub fn check_security(mut self, check: bool) -> Self {
        self.options.check_security = check;
        self
    }

    /// Whether to serve [`Mock::calls`] at `GET /__weir/requests`, and [`Mock::reset`] at
    /// `POST /__weir/reset`, to anyone who can reach the mock. Off by default.
    pub fn control_paths(mut self, serve: bool) -> Self {
        self.options.control_paths = serve;
        self
    }

    /// Whether to read the files again when they change. On by default.
    pub fn watch(mut self, watch: bool) -> Self {
        self.watch = watch;
        self
    }

    /// Reads the files.
    pub fn build(self) -> Result<Mock, MockError> {
        let mut files = WatchList::default();
        let snapshot = Arc::new(ArcSwap::from_pointee(self.load(&mut files, Arc::default())?));
        let current = Arc::clone(&snapshot);
        let watcher = self.watch.then(|| files.watch(move |files| self.reload(files, &current)));
        let watcher = watcher
            .transpose()
            .map_err(|cause| MockError::new(format!("cannot watch: {cause}")))?;
        Ok(Mock { snapshot, watcher: watcher.map(Arc::new) })
    }

    fn load(&self, files: &mut WatchList, state: Arc<State>) -> Result<Snapshot, MockError> {
        let mut used = HashSet::new();
        let mut on_read = |path: &Path| {
            if self.watch && used.insert(path.to_owned()) {
                files.add(path);
            }
        };
        let mut read = Vec::new();
        let mut api = None;
        if let Some(text) = &self.rules {
            read.push(text.parse::<PolicyFile>()?);
        }
        for path in &self.rules_files {
            on_read(path);
            read.push(PolicyFile::read_non_empty(path)?);
        }
        let policies: Vec<_> = read.iter().chain(self.policy.as_deref()).collect();
        let rules = match &self.route {
            Some((route, source)) => Rules::for_route(route, source, &mut on_read)?,
            None => Rules::new(&policies, &mut on_read)?,
        };
        if let Some(path) = &self.description {
            on_read(path);
            let described = api.insert(Api::open(path, self.root.as_deref())?);
            described.files.keys().for_each(|path| on_read(path));
        } else if policies.is_empty() && self.route.is_none() {
            return Err(MockError::new("a mock needs a description or rules"));
        }
        files.retain(|path| used.contains(path));
        Ok(Snapshot { rules, api, options: self.options, state })
    }

    fn reload(&self, files: &mut WatchList, current: &ArcSwap<Snapshot>) {
        let loaded = self.load(files, current.load().state.clone()).and_then(|snapshot| {
            if let (Some(api), Some(earlier)) = (&snapshot.api, &current.load().api) {
                api.may_replace(earlier)?;
            }
            Ok(snapshot)
        });
        match loaded {
            _ if files.is_being_written() => {}
            Ok(snapshot) => {
                snapshot.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
                tracing::info!(routes = snapshot.routes().len(), "reloaded the mock");
                current.store(Arc::new(snapshot));
            }
            Err(error) => tracing::error!("the mock keeps its last good files: {error}"),
        }
    }
}
