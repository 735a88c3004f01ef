//! The rate limit's settings.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::{request, response};
use tower_weir_core::key::Key;
use tower_weir_core::table::{DEFAULT_MAX_KEYS, check_max_keys};
use tower_weir_core::{BuildError, CommonSettings, Reporter, common_settings};

use super::guard::{ChoosePlan, Cost, RateLimitGuard};
use super::permit::TrueCost;
use super::{Fields, Plan, RateLimitHandle, RateLimitLayer};
use crate::Limits;
use crate::limiter::{DEFAULT_QUEUE, Limiter};
use crate::shared::{Member, Setup, SharedLimiter, Sharing};

/// Settings for a [`RateLimitLayer`].
#[must_use]
pub struct RateLimitBuilder {
    settings: CommonSettings,
    limits: Limits,
    key: Option<Key>,
    max_keys: usize,
    wait: Option<Duration>,
    queue: usize,
    cost: Option<Cost>,
    true_cost: Option<TrueCost>,
    plans: Vec<(String, Limits)>,
    choose_plan: Option<ChoosePlan>,
    headers: bool,
    fields: Fields,
    shared: Option<(Sharing, String)>,
    replaces: Option<RateLimitHandle>,
}

impl RateLimitBuilder {
    pub(super) fn new(limits: Limits) -> Self {
        Self {
            settings: CommonSettings::default(),
            limits,
            key: None,
            max_keys: DEFAULT_MAX_KEYS,
            wait: None,
            queue: DEFAULT_QUEUE,
            cost: None,
            true_cost: None,
            plans: Vec::new(),
            choose_plan: None,
            headers: false,
            fields: Fields::default(),
            shared: None,
            replaces: None,
        }
    }

    common_settings!();

    /// Gives each key its own allowance.
    pub fn key(self, key: impl Into<Key>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// The most keys that each plan holds, 1,048,576 by default. When full, it drops those that
    /// asked least.
    pub fn max_keys(self, max_keys: usize) -> Self {
        Self { max_keys, ..self }
    }

    /// Delays a request for up to this long instead of refusing it. One that would wait longer, or
    /// past its `grpc-timeout`, is refused at once.
    pub fn wait(self, longest: Duration) -> Self {
        Self { wait: Some(longest), ..self }
    }

    /// How many requests may wait in each plan, over all keys: 100,000 by default.
    pub fn queue(self, queue: usize) -> Self {
        Self { queue, ..self }
    }

    /// The units that a request takes, 1 by default. A request that costs 0 is free.
    pub fn cost(self, cost: impl Fn(&request::Parts) -> u64 + Send + Sync + 'static) -> Self {
        Self { cost: Some(Box::new(cost)), ..self }
    }

    /// Counts only requests whose response `counts`, such as failed logins.
    ///
    /// Every request is charged first and refunded after, so parallel guesses get no extra tries.
    /// One whose caller leaves before the response stays charged.
    pub fn count_if(
        self,
        counts: impl Fn(&response::Parts) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.settle(move |response| (!counts(response)).then_some(0))
    }

    /// Corrects a request's cost from its response, even past the limit. `None` leaves it as it is.
    pub fn settle(
        self,
        cost: impl Fn(&response::Parts) -> Option<u64> + Send + Sync + 'static,
    ) -> Self {
        Self { true_cost: Some(TrueCost::FromHead(Arc::new(cost))), ..self }
    }

    /// Makes the unit a byte of response body, charged as it is sent. A response under way is
    /// never cut short; the next request is refused.
    pub fn count_bytes(self) -> Self {
        Self { true_cost: Some(TrueCost::BodyBytes), ..self }
    }

    /// Adds limits that [`choose_plan`](Self::choose_plan) can pick in place of the layer's own.
    /// Each plan has its own counts.
    pub fn plan(mut self, name: impl Into<String>, limits: impl Into<Limits>) -> Self {
        self.plans.push((name.into(), limits.into()));
        self
    }

    /// Names the request's plan. With `None`, or a name that no plan has, it gets the layer's own
    /// limits.
    pub fn choose_plan<N: AsRef<str>>(
        self,
        choose: impl Fn(&request::Parts) -> Option<N> + Send + Sync + 'static,
    ) -> Self {
        let choose: ChoosePlan =
            Box::new(move |request, guard| guard.plan_index(choose(request)?.as_ref()));
        Self { choose_plan: Some(choose), ..self }
    }

    /// With `true`, admitted responses say what is left too. Refusals always do.
    pub fn headers(self, headers: bool) -> Self {
        Self { headers, ..self }
    }

    /// Which response fields say what is left: `RateLimit` and `RateLimit-Policy` by default.
    pub fn fields(self, fields: Fields) -> Self {
        Self { fields, ..self }
    }

    /// Counts in `store`, together with every instance that shares a limit of this `name` there.
    /// The layer takes the name too, unless it has one.
    pub fn shared(mut self, store: impl Into<Sharing>, name: impl Into<String>) -> Self {
        let name = name.into();
        self.settings.name.get_or_insert_with(|| name.clone());
        Self { shared: Some((store.into(), name)), ..self }
    }

    /// Takes over the counts, waiters, statistics, name and clock of a layer that this one replaces.
    pub fn replacing(mut self, old: &RateLimitHandle) -> Self {
        self.settings.replaces = Some(old.reporter().clone());
        Self { replaces: Some(old.clone()), ..self }
    }

    /// The layer, or the setting that cannot work.
    pub fn build(self) -> Result<RateLimitLayer, BuildError> {
        self.check_limits(&self.limits)?;
        self.key.iter().try_for_each(Key::check)?;
        check_max_keys(self.max_keys)?;
        for (index, (name, limits)) in self.plans.iter().enumerate() {
            self.check_limits(limits)?;
            if self.plans[..index].iter().any(|(earlier, _)| earlier == name) {
                return Err(BuildError::new("plan", format!("two plans are named {name:?}")));
            }
        }
        match (self.plans.is_empty(), &self.choose_plan) {
            (false, None) => Err(BuildError::new("plan", "no `choose_plan` picks among the plans")),
            (true, Some(_)) => Err(BuildError::new("choose_plan", "there is no `plan` to pick")),
            _ => self.build_unchecked(),
        }
    }

    fn check_limits(&self, limits: &Limits) -> Result<(), BuildError> {
        limits.check()?;
        self.shared.iter().try_for_each(|(sharing, _)| sharing.check(limits))
    }

    /// Limits that are out of range are brought into it.
    pub(super) fn build_unchecked(mut self) -> Result<RateLimitLayer, BuildError> {
        let settings = std::mem::take(&mut self.settings);
        settings
            .build(tower_weir_core::LayerKind::RateLimit, |reporter| Ok(self.guard(reporter)))
            .map(RateLimitLayer)
    }

    fn guard(mut self, reporter: &Arc<Reporter>) -> RateLimitGuard {
        self.plans.sort_by(|(a, _), (b, _)| a.cmp(b));
        let old = self.replaces.as_deref();
        let setup = self.shared.take().map(|(sharing, name)| {
            let old = old.and_then(|old| old.shared.as_ref()).map(|old| old.member());
            let member = Member::replacing(old, &sharing, &name, reporter);
            let (max_keys, settles) = (self.most_keys(), self.true_cost.is_some());
            Setup { sharing, member, max_keys, queue: self.queue, settles }
        });
        let make_plan = |name, limits, old: Option<&Plan>| {
            let shared = setup.as_ref().map(|setup| {
                let old = old.and_then(|old| old.shared.as_ref());
                SharedLimiter::replacing(old, setup, name, limits)
            });
            self.make_plan(limits, old, shared, reporter)
        };
        let own = make_plan(None, &self.limits, old.map(|old| &*old.own));
        let named = self.plans.iter().map(|(name, limits)| {
            let plan = make_plan(Some(name), limits, old.and_then(|old| old.plan(name)));
            (name.as_str().into(), plan)
        });
        RateLimitGuard {
            own,
            named: named.collect(),
            choose_plan: self.choose_plan,
            key: self.key,
            cost: self.cost,
            wait: self.wait.into(),
            follows_response: self.headers || self.true_cost.is_some(),
            is_shared: setup.is_some(),
            reporter: reporter.clone(),
        }
    }

    fn most_keys(&self) -> Option<usize> {
        self.key.as_ref().map(|_| self.max_keys)
    }

    fn make_plan(
        &self,
        limits: &Limits,
        old: Option<&Plan>,
        shared: Option<Arc<SharedLimiter>>,
        reporter: &Reporter,
    ) -> Arc<Plan> {
        let old = old.map(|old| &old.limiter);
        let limiter = Limiter::replacing(old, limits.clone(), self.most_keys(), reporter.clock());
        limiter.set_queue(self.queue);
        Arc::new(Plan::new(
            limiter,
            shared,
            reporter.name(),
            self.fields,
            self.headers,
            self.true_cost.clone(),
        ))
    }
}

impl fmt::Debug for RateLimitBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimitBuilder").field("limits", &self.limits).finish_non_exhaustive()
    }
}
