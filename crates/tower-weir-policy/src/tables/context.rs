//! What building a rule needs besides its own table.

use std::fmt::Display;
use std::sync::Arc;

use tower_weir_config::{
    HeaderName, List, Located, Network, PolicyError, PolicyFile, SourceFile, WatchList,
};
use tower_weir_core::key::{self, ClientIp};
use tower_weir_core::{BuildError, Clock};
use tower_weir_rate::shared::Sharing;

use super::Table;
use super::jwt::Verifier;
use super::redis::Store;
use crate::PolicyBuilder;
use crate::builder::Listener;
use crate::callers::CallerFiles;

/// The parts of a policy that all its rules depend on.
pub(crate) struct Context {
    pub(crate) client: ClientIp,
    pub(crate) callers: CallerFiles,
    pub(crate) source: SourceFile,
    pub(super) clock: Option<Clock>,
    pub(super) listeners: Vec<Listener>,
    pub(super) store: Option<Store>,
    pub(super) jwt: Option<Verifier>,
    /// Whether `shared` rules are to count in memory.
    pub(super) is_dry_run: bool,
    /// Whether any rule counts in the store.
    has_shared_rules: bool,
    /// The `trusted_proxies`, `client_ip_header` and `ungrouped_networks` that `client` was made from.
    client_keys: (List<Network>, Option<Located<HeaderName>>, List<Network>),
}

impl Context {
    pub(crate) fn new(
        file: &PolicyFile,
        in_code: &PolicyBuilder,
        old: Option<&Self>,
        watched: &mut WatchList,
    ) -> Result<Self, PolicyError> {
        let mut client = key::client_ip()
            .behind(file.trusted_proxies.iter())
            .ungrouped(file.ungrouped_networks.iter());
        if let Some(header) = &file.client_ip_header {
            if file.trusted_proxies.is_empty() {
                let cause = "any client can forge this header: list the proxies that write it in \
                             `trusted_proxies`";
                return Err(file.source.error(header, cause));
            }
            client = client.header(&header.0);
        }
        let client_keys = (
            file.trusted_proxies.clone(),
            file.client_ip_header.clone(),
            file.ungrouped_networks.clone(),
        );
        let old_store = old.and_then(|old| old.store.as_ref());
        let store = file
            .redis
            .as_ref()
            .map(|table| Store::new(table, &file.source, old_store))
            .transpose()?;
        let has_shared_rules = file.rate_limit.iter().any(|rule| rule.is_shared())
            || file.concurrency.iter().any(|rule| rule.is_shared());
        let old_jwt = old.and_then(|old| old.jwt.as_ref());
        let jwt = file
            .jwt
            .as_ref()
            .map(|table| Verifier::new(table, &file.source, old_jwt))
            .transpose()?;
        let callers = CallerFiles::read(file, old.map(|old| &old.callers), watched)?;
        Ok(Self {
            client,
            jwt,
            callers,
            source: file.source.clone(),
            clock: in_code.clock.clone(),
            listeners: in_code.listeners.clone(),
            store,
            is_dry_run: false,
            has_shared_rules,
            client_keys,
        })
    }

    /// Gets the keys of `[jwt]`. This comes before the swap, so that no request meets a verifier
    /// that has none yet.
    pub(crate) fn fetch_keys(&self) {
        if let Some(jwt) = &self.jwt {
            jwt.start();
        }
    }

    /// Connects to Redis if a rule needs it, so that an idle instance is counted too.
    pub(crate) fn activate(&self) {
        if self.has_shared_rules
            && let Some(store) = &self.store
        {
            store.start();
        }
    }

    /// Whether `table` gives the same layer in both, so that a reload can keep the old one.
    pub(super) fn builds_the_same(&self, other: &Self, table: &impl Table) -> bool {
        self.client_keys == other.client_keys
            && (!table.is_shared() || self.store == other.store)
            && (!table.reads_jwt() || self.jwt == other.jwt)
            && table.callers(self).map(Arc::as_ptr) == table.callers(other).map(Arc::as_ptr)
    }
}

/// All that one rule is built from.
pub(super) struct RuleSpec<'a, T> {
    pub(super) table: &'a Located<T>,
    pub(super) name: String,
    pub(super) context: &'a Context,
}

impl<T> RuleSpec<'_, T> {
    pub(super) fn error(&self, key: &str, problem: impl Display) -> PolicyError {
        self.context.source.error_in(self.table, key, problem)
    }

    /// The store of a rule that is `shared`.
    pub(super) fn sharing(
        &self,
        is_shared: bool,
        on_outage: Option<tower_weir_config::OnOutage>,
    ) -> Result<Option<Sharing>, PolicyError> {
        if !is_shared {
            return match on_outage {
                Some(_) => Err(self.error("on_outage", "only a `shared` limit has outages")),
                None => Ok(None),
            };
        }
        if self.context.is_dry_run {
            return Ok(None);
        }
        let store = self.context.store.as_ref().ok_or("it needs a `[redis]` table with a `url`");
        let exact =
            store.and_then(Store::sharing).map_err(|problem| self.error("shared", problem))?;
        Ok(Some(given!(exact, on_outage: on_outage.map(|word| word.0))))
    }

    /// A builder's error names one of its methods, which is also the table's key, so it has a line.
    pub(super) fn build_error(&self, error: &BuildError) -> PolicyError {
        self.error(error.setting(), error.problem())
    }
}
