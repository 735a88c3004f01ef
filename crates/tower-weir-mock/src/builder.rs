//! What a mock is made from.

use std::path::PathBuf;
use std::sync::Arc;

use crate::api::{Api, Manner};
use crate::script::Script;
use crate::{Mock, MockError};

/// Settings for a [`Mock`].
#[derive(Clone, Debug)]
#[must_use]
pub struct MockBuilder {
    description: Option<PathBuf>,
    root: Option<PathBuf>,
    manner: Manner,
}

impl Default for MockBuilder {
    fn default() -> Self {
        Self { description: None, root: None, manner: Manner { validate: true, vary: false } }
    }
}

impl MockBuilder {
    /// An OpenAPI 3 or Swagger 2.0 file, in YAML or JSON.
    pub fn description(mut self, path: impl Into<PathBuf>) -> Self {
        self.description = Some(path.into());
        self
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

    /// Reads the files.
    pub fn build(self) -> Result<Mock, MockError> {
        let api = self.description.as_ref().map(|path| Api::open(path, self.root.as_deref()));
        Ok(Mock::new(Script { api: api.transpose()?.map(Arc::new), manner: self.manner }))
    }
}
