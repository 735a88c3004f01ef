//! Plans: the sets of limits in a layer, each with its own counts.

use std::fmt;
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tower_weir_core::key::KeyId;
use tower_weir_core::table::{KeyMap, KeyTable, Retain, Retention};
use tower_weir_core::{BuildError, Clock, Nanos, Refusal, RefusalResponse, nanos};

use super::backend::Backend;
use super::exceeded::Exceeded;
use super::fields::{FieldWriter, PolicyCache};
use super::permit::Accounting;
use crate::{Limit, Limits, Standing};

/// One set of limits in a running layer, with its counts. A handle's `plan` gives it.
///
/// Its methods take a key as [the handle's](crate::RateLimitHandle) do.
///
/// ```
/// # use tower_weir_rate::{Rate, RateLimitLayer};
/// let layer = RateLimitLayer::builder(Rate::per_second(10))
///     .plan("batch", Rate::per_second(100))
///     .choose_plan(|request| request.uri.path().starts_with("/batch").then_some("batch"))
///     .build()?;
///
/// if let Some(batch) = layer.handle().plan("batch") {
///     batch.set_limit(Rate::per_second(50))?;
/// }
/// # Ok::<(), tower_weir_core::BuildError>(())
/// ```
pub struct Plan {
    /// `None` for the layer's own limits.
    pub(super) name: Option<Arc<str>>,
    pub(super) backend: Backend,
    pub(super) accounting: Arc<Accounting>,
    pub(super) exceeded: Exceeded,
    /// [`Limits::is_billed`] of its limits, which spares a request a look at them.
    is_billed: AtomicBool,
    policy_cache: PolicyCache,
}

impl Plan {
    pub(super) fn new(name: Option<&str>, backend: Backend, accounting: Arc<Accounting>) -> Self {
        Self {
            name: name.map(Into::into),
            is_billed: backend.limits().is_billed().into(),
            backend,
            accounting,
            exceeded: Exceeded::default(),
            policy_cache: PolicyCache::default(),
        }
    }

    #[inline]
    pub(super) fn is_billed(&self) -> bool {
        self.is_billed.load(Relaxed)
    }

    pub(super) fn fields(&self) -> FieldWriter<'_> {
        let Accounting { reporter, fields, .. } = &*self.accounting;
        FieldWriter {
            layer: reporter.name(),
            clock: reporter.clock(),
            fields: *fields,
            in_bytes: self.accounting.counts_bytes(),
            cache: &self.policy_cache,
        }
    }

    /// Adds to a refusal what the key has left, and which limits it is over.
    pub(super) fn refuse(&self, key: KeyId, cost: u64, refusal: Refusal) -> RefusalResponse {
        let (mut standing, limits) = self.backend.standing(key);
        // In an outage the standing is this instance's share, and the refusal has the better guess.
        standing.more_in = standing.more_in.min(refusal.retry_after().unwrap_or(Duration::MAX));
        tracing::debug!(
            target: "tower_weir",
            layer = self.accounting.reporter.name(),
            plan = self.name.as_deref(),
            limit = limits.get(standing.limit).map(tracing::field::display),
            cost,
            remaining = standing.remaining,
            retry_after = ?refusal.retry_after(),
            "over the rate limit"
        );
        if let Some(&limit) = limits.get(standing.limit) {
            self.exceeded.note(limit, self.accounting.reporter.clock().now());
        }
        let mut response = RefusalResponse::from(refusal);
        response.plan.clone_from(&self.name);
        let fields = self.fields();
        fields.write(&limits, standing, &mut response.headers);
        response.violated_policies = fields.violated_policies(&limits, standing);
        response
    }

    /// Some of the plan's limits in words, such as `100/s and 50/day (pro)`.
    pub(super) fn describe(&self, limits: &[Limit]) -> String {
        let limits = Vec::from_iter(limits.iter().map(Limit::to_string)).join(" and ");
        match &self.name {
            Some(plan) => format!("{limits} ({plan})"),
            None => limits,
        }
    }

    /// The limits in force.
    pub fn limits(&self) -> Limits {
        self.backend.limits()
    }

    /// Changes the limits, keeping what has been counted.
    pub fn set_limit(&self, limits: impl Into<Limits>) -> Result<(), BuildError> {
        self.backend.set_limits(limits.into())?;
        self.is_billed.store(self.limits().is_billed(), Relaxed);
        Ok(())
    }

    /// What a key has left in this plan. A shared limit tells what this instance last heard.
    pub fn peek(&self, key: &(impl Hash + ?Sized)) -> Standing {
        self.backend.standing(self.backend.key_of(key)).0
    }

    /// As [`peek`](Self::peek), but a shared limit asks its store. `None` if that does not answer.
    pub async fn fetch(&self, key: &(impl Hash + ?Sized)) -> Option<Standing> {
        self.backend.fetch(self.backend.key_of(key)).await
    }

    /// Forgets what a key has used in this plan.
    pub fn reset(&self, key: &(impl Hash + ?Sized)) {
        self.backend.reset(self.backend.key_of(key));
    }

    /// Counts `cost` against a key in this plan, even past the limit.
    pub fn charge(&self, key: &(impl Hash + ?Sized), cost: u64) {
        self.backend.charge(self.backend.key_of(key), cost);
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan").field("name", &self.name).field("limits", &self.limits()).finish()
    }
}

/// All of a layer's plans.
pub(super) struct Plans {
    /// The layer's own limits, for requests that name no plan.
    pub(super) default: Arc<Plan>,
    /// Sorted by name.
    named: Box<[Arc<Plan>]>,
    /// The named plan that each key last had, for callers that have a key and no request. It is
    /// `None` in a layer that has no keys or no named plans.
    last: Option<Arc<KeyTable<KeyMap<LastPlan>>>>,
    max_keys: usize,
    last_plan_ttl: Nanos,
    clock: Clock,
}

struct LastPlan {
    name: Arc<str>,
    expires: Nanos,
}

impl Retain for LastPlan {
    fn retention(&self, now: Nanos) -> Retention {
        if now < self.expires { Retention::Evictable } else { Retention::Idle }
    }
}

impl Plans {
    /// Keys are remembered this much longer than the longest period, which covers a long month.
    const GRACE: Duration = Duration::from_secs(24 * 3_600);

    pub(super) fn new(
        default: Arc<Plan>,
        mut named: Vec<Arc<Plan>>,
        max_keys: Option<usize>,
        old: Option<&Self>,
        clock: &Clock,
    ) -> Self {
        named.sort_by(|a, b| a.name.cmp(&b.name));
        let last = max_keys.filter(|_| !named.is_empty()).map(|max_keys| {
            let kept = old.and_then(|old| old.last.clone());
            kept.unwrap_or_else(|| Arc::new(KeyTable::new(max_keys, KeyMap::new)))
        });
        let limits = named.iter().flat_map(|plan| plan.limits().to_vec());
        let longest = limits.map(|limit| limit.rate().period()).max().unwrap_or_default();
        let last_plan_ttl = nanos(longest + Self::GRACE);
        Self {
            default,
            named: named.into(),
            last,
            max_keys: max_keys.unwrap_or(1),
            last_plan_ttl,
            clock: clock.clone(),
        }
    }

    /// Applies these plans' settings to the counts that they took over.
    pub(super) fn activate(&self) {
        self.iter().for_each(|plan| plan.backend.activate());
        if let Some(last) = &self.last {
            last.set_max_keys(self.max_keys);
        }
    }

    pub(super) fn get(&self, name: &str) -> Option<&Arc<Plan>> {
        let found = self.named.binary_search_by(|plan| plan.name.as_deref().cmp(&Some(name)));
        Some(&self.named[found.ok()?])
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Arc<Plan>> {
        self.named.iter().chain([&self.default])
    }

    /// Whether [`remember`](Self::remember) has anything to do.
    #[inline]
    pub(super) fn remembers_keys(&self) -> bool {
        self.last.is_some()
    }

    /// Notes the plan that a key has now. `key` is [`KeyId::of`] its value, shared or not.
    pub(super) fn remember(&self, key: KeyId, plan: &Plan) {
        let Some(last) = &self.last else { return };
        let now = self.clock.now();
        let mut entries = last.lock(key, now);
        let Some(name) = &plan.name else {
            entries.remove(key);
            return;
        };
        let expires = now.saturating_add(self.last_plan_ttl);
        match entries.touch(key) {
            // Cloning the name on every request would have all threads write to its count.
            Some(last) if Arc::ptr_eq(&last.name, name) => last.expires = expires,
            Some(last) => *last = LastPlan { name: name.clone(), expires },
            None => {
                entries
                    .insert(key, LastPlan { name: name.clone(), expires }, |it| it.retention(now));
            }
        }
    }

    /// The plan that the key last had, or else the default.
    pub(super) fn of_key(&self, key: &(impl Hash + ?Sized)) -> &Arc<Plan> {
        let Some(last) = &self.last else { return &self.default };
        let key = KeyId::of(key);
        let mut entries = last.lock(key, self.clock.now());
        entries.get(key).and_then(|last| self.get(&last.name)).unwrap_or(&self.default)
    }
}
