//! `callers`: a second file that gives each caller its plan or its own rate.
//!
//! A changed file is parsed on the watcher's thread and swapped in. Its rules are not rebuilt.

mod table;

use std::path::{self, PathBuf};
use std::sync::Arc;

use arc_swap::ArcSwap;
use http::request::Parts;
use tower_weir_config::{CallersFile, PolicyError, PolicyFile, RateRule, WatchList};
use tower_weir_core::key::{ClientIp, Key};
use tower_weir_rate::Limits;

use self::table::{CallerTable, Grant, Schema};
use crate::tables::limits::Inherited;

/// One file, as the rules with one [`Schema`] read it.
pub(crate) struct Callers {
    /// As the policy gives it, for finding this again.
    written: PathBuf,
    path: PathBuf,
    schema: Schema,
    table: ArcSwap<CallerTable>,
}

impl Callers {
    /// The file's table, unless that is the current one.
    fn read_if_changed(&self) -> Result<Option<CallerTable>, PolicyError> {
        let file = CallersFile::read(&self.path)?;
        if file.checksum() == self.table.load().checksum {
            return Ok(None);
        }
        // An editor or a script empties a file before it writes it.
        if file.source().is_blank() {
            let cause = "is empty; to list no callers, leave a comment in it";
            return Err(file.source().error_overall(cause));
        }
        CallerTable::parse(&file, &self.schema).map(Some)
    }
}

/// The `callers` files of one version of a policy.
#[derive(Clone, Default)]
pub(crate) struct CallerFiles(Vec<Arc<Callers>>);

impl CallerFiles {
    /// Reads the files of `policy`, after adding each to `watched`. One that is as it was in `old`
    /// is not parsed again.
    pub(crate) fn read(
        policy: &PolicyFile,
        old: Option<&Self>,
        watched: &mut WatchList,
    ) -> Result<Self, PolicyError> {
        let mut files = Self::default();
        for rule in &policy.rate_limit {
            let Some(written) = rule.callers.as_ref().map(|it| policy.source.resolve(it)) else {
                continue;
            };
            if files.get(&written, rule).is_some() {
                continue;
            }
            // The app may change its working directory later.
            let path = path::absolute(&written).unwrap_or_else(|_| written.clone());
            watched.add(&path);
            let schema = schema(rule);
            let table = match old.and_then(|old| old.get(&written, rule)) {
                Some(old) => match old.read_if_changed()? {
                    Some(table) => table,
                    None => {
                        files.0.push(old.clone());
                        continue;
                    }
                },
                None => CallerTable::parse(&CallersFile::read(&written)?, &schema)?,
            };
            files.0.push(Arc::new(Callers {
                written,
                path,
                schema,
                table: Arc::new(table).into(),
            }));
        }
        Ok(files)
    }

    pub(crate) fn get(&self, path: &path::Path, rule: &RateRule) -> Option<&Arc<Callers>> {
        let schema = schema(rule);
        self.0.iter().find(|callers| callers.written == path && callers.schema == schema)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Swaps in each file that has changed and is sound. Returns the first mistake, or `None` if a
    /// file is still being written, in which case the watcher will call again.
    pub(crate) fn reload(&self, watched: &WatchList) -> Option<Result<(), PolicyError>> {
        let tables: Vec<_> = self.0.iter().map(|callers| callers.read_if_changed()).collect();
        if watched.is_being_written() {
            return None;
        }
        let mut result = Ok(());
        for (callers, table) in self.0.iter().zip(tables) {
            match table {
                Ok(Some(table)) => callers.table.store(Arc::new(table)),
                Ok(None) => {}
                Err(error) => result = result.and(Err(error)),
            }
        }
        Some(result)
    }
}

fn schema(rule: &RateRule) -> Schema {
    Schema {
        key: rule.key.to_vec(),
        plans: rule.plan.iter().map(|plan| plan.name.clone()).collect(),
        inherited: Inherited { algorithm: rule.algorithm, utc_offset: rule.utc_offset },
    }
}

/// Finds a request's entry in a rule's file.
#[derive(Clone)]
pub(crate) struct CallerLookup {
    pub(crate) callers: Arc<Callers>,
    /// The part of the rule's key whose values the file lists, unless that is the client's address.
    pub(crate) key: Option<Key>,
    pub(crate) client: ClientIp,
}

impl CallerLookup {
    pub(crate) fn plan(&self, request: &Parts) -> Option<Arc<str>> {
        let table = self.callers.table.load();
        if !table.has_plans {
            return None;
        }
        match self.find(&table, request)? {
            Grant::Plan(name) => Some(name.clone()),
            Grant::Limits(_) => None,
        }
    }

    pub(crate) fn limits(&self, request: &Parts) -> Option<Limits> {
        let table = self.callers.table.load();
        if !table.has_limits {
            return None;
        }
        match self.find(&table, request)? {
            Grant::Limits(limits) => Some(limits.clone()),
            Grant::Plan(_) => None,
        }
    }

    fn find<'a>(&self, table: &'a CallerTable, request: &Parts) -> Option<&'a Grant> {
        table.find(request, self.key.as_ref(), || self.client.find(request))
    }
}
