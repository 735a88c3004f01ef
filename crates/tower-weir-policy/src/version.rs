//! One version of a policy: built from a file in full, before any request can meet it.

use std::sync::Arc;

use tower_weir_config::{PolicyError, PolicyFile, WatchList};
use tower_weir_monitor::Webhook;

use crate::PolicyBuilder;
use crate::exempt::Exempt;
use crate::rule::{AnyRule, dispatch};
use crate::rule_set::RuleSet;
use crate::tables::{self, BuiltRule, Context};

/// A rule set, and what the next version needs to know of how it was made.
#[derive(Default)]
pub(crate) struct Version {
    pub(crate) set: Arc<RuleSet>,
    pub(crate) webhooks: Vec<Webhook>,
    /// The rules of the file, with their tables.
    pub(crate) from_file: Vec<BuiltRule>,
    /// `None` before the first file is loaded.
    pub(crate) context: Option<Context>,
    /// Its `callers` files, as they were just before they were read.
    pub(crate) watched: WatchList,
}

impl Version {
    /// Builds the version that is to follow `old`, which is not affected.
    pub(crate) fn build(
        file: &PolicyFile,
        in_code: &PolicyBuilder,
        old: &Self,
    ) -> Result<Self, PolicyError> {
        let mut watched = WatchList::default();
        let context = Context::new(file, in_code, old.context.as_ref(), &mut watched)?;
        let from_file = tables::build_rules(file, &context, old)?;
        let mut rules = in_code.rules.clone();
        rules.extend(from_file.iter().map(|built| (built.matching.clone(), built.rule.clone())));
        rules.sort_by_key(|(_, rule)| rule.stage());
        let (matches, rules): (Vec<_>, _) = rules.into_iter().unzip();
        let set = RuleSet {
            exempt: Exempt::new(&file.exempt, &in_code.exempt, &context.client),
            matcher: matches.into_iter().collect(),
            rules,
        };
        let webhooks = tables::webhooks(file)?;
        Ok(Self { set: Arc::new(set), webhooks, from_file, context: Some(context), watched })
    }

    /// Does what must follow the swap, such as waking waiters under a raised limit. It may call
    /// listeners. Each part is done once, however often this is called.
    pub(crate) fn activate(&self) {
        for built in &self.from_file {
            dispatch!(AnyRule, &built.rule, |handle| handle.activate());
        }
        if let Some(context) = &self.context {
            context.activate();
        }
    }
}
