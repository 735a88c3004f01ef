//! What a mock is made from, at the start and after each change.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arc_swap::ArcSwap;
use tower_weir_config::{MockSource, PolicyFile, WatchList};

use crate::api::{Api, Manner};
use crate::rules::Rules;
use crate::script::Script;
use crate::{Mock, MockError};

/// Settings for a [`Mock`].
#[derive(Clone, Debug)]
#[must_use]
pub struct MockBuilder {
    description: Option<PathBuf>,
    root: Option<PathBuf>,
    rules: Option<String>,
    rules_files: Vec<PathBuf>,
    /// A policy that its owner watches.
    policy: Option<Arc<PolicyFile>>,
    manner: Manner,
    watch: bool,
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
            manner: Manner { validate: true, vary: false },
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

    pub(crate) fn for_route(MockSource(settings): &MockSource, policy: &PolicyFile) -> Self {
        let mut builder = Self::default();
        if let Some(file) = &settings.file {
            builder = builder.file(policy.source.resolve(file));
        }
        builder.policy = Some(Arc::new(policy.clone()));
        builder.root = settings.root.as_ref().map(|root| policy.source.resolve(root));
        builder.validate(settings.validate != Some(false)).vary(settings.vary == Some(true))
    }

    /// The folder that the description's references may reach. By default, its own.
    pub fn root(mut self, folder: impl Into<PathBuf>) -> Self {
        self.root = Some(folder.into());
        self
    }

    /// Whether a request that breaks the description gets a 4xx. On by default.
    pub fn validate(mut self, validate: bool) -> Self {
        self.manner.validate = validate;
        self
    }

    /// Whether to generate a new body for every request, in place of examples too.
    pub fn vary(mut self, vary: bool) -> Self {
        self.manner.vary = vary;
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
        let script = Arc::new(ArcSwap::from_pointee(self.load(&mut files)?));
        let current = Arc::clone(&script);
        let watcher = self.watch.then(|| files.watch(move |files| self.reload(files, &current)));
        let watcher = watcher
            .transpose()
            .map_err(|cause| MockError::new(format!("cannot watch: {cause}")))?;
        Ok(Mock { script, _watcher: watcher.map(Arc::new) })
    }

    fn load(&self, files: &mut WatchList) -> Result<Script, MockError> {
        let mut used = HashSet::new();
        let mut on_read = |path: &Path| {
            if self.watch && used.insert(path.to_owned()) {
                files.add(path);
            }
        };
        let (mut read, mut api) = (Vec::new(), None);
        if let Some(text) = &self.rules {
            read.push(text.parse::<PolicyFile>()?);
        }
        for path in &self.rules_files {
            on_read(path);
            read.push(PolicyFile::read_non_empty(path)?);
        }
        let policies: Vec<_> = read.iter().chain(self.policy.as_deref()).collect();
        let rules = Rules::new(&policies, &mut on_read)?;
        if let Some(path) = &self.description {
            on_read(path);
            let described = api.insert(Api::open(path, self.root.as_deref())?);
            described.files.keys().for_each(|path| on_read(path));
        } else if policies.is_empty() {
            return Err(MockError::new("a mock needs a description or rules"));
        }
        files.retain(|path| used.contains(path));
        Ok(Script { rules, api, manner: self.manner })
    }

    fn reload(&self, files: &mut WatchList, current: &ArcSwap<Script>) {
        let loaded = self.load(files).and_then(|script| {
            if let (Some(api), Some(earlier)) = (&script.api, &current.load().api) {
                api.may_replace(earlier)?;
            }
            Ok(script)
        });
        match loaded {
            _ if files.is_being_written() => {}
            Ok(script) => {
                script.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
                tracing::info!(routes = script.routes().len(), "reloaded the mock");
                current.store(Arc::new(script));
            }
            Err(error) => tracing::error!("the mock keeps its last good files: {error}"),
        }
    }
}
