//! The rate limit's settings.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderName, request, response};
use tower_weir_core::key::Key;
use tower_weir_core::table::{DEFAULT_MAX_KEYS, check_max_keys};
use tower_weir_core::{BuildError, CommonSettings, LayerKind, Reporter, common_settings};

use super::backend::BackendFactory;
use super::ban::{Ban, Strikes};
use super::guard::{CostFn, LimitsFn, MaxWait, PlanFn, RateLimitGuard};
use super::permit::{Accounting, TrueCost};
use super::plan::Plans;
use super::{Fields, Plan, RateLimitHandle, RateLimitLayer};
use crate::Limits;
use crate::limiter::{Bounds, DEFAULT_MAX_QUEUE};
#[cfg(feature = "shared")]
use crate::shared::{self, Sharing};

/// Settings for a [`RateLimitLayer`].
///
/// ```
/// # use std::time::Duration;
/// # use tower_weir_core::key;
/// # use tower_weir_rate::{Rate, RateLimitLayer};
/// let layer = RateLimitLayer::builder([Rate::per_second(10), Rate::per_day(10_000)])
///     .key(key::header("x-api-key").or(key::client_ip()))
///     .cost(|request| if request.uri.path() == "/search" { 5 } else { 1 })
///     .wait(Duration::from_millis(200))
///     .headers(true)
///     .build()?;
/// # Ok::<(), tower_weir_core::BuildError>(())
/// ```
#[must_use]
pub struct RateLimitBuilder {
    settings: CommonSettings,
    limits: Limits,
    key: Option<Key>,
    max_keys: usize,
    wait: Option<Duration>,
    queue: usize,
    cost: Option<CostFn>,
    limit_from: Option<LimitsFn>,
    /// A list, so that `build` can report a second one.
    true_costs: Vec<TrueCost>,
    plans: Vec<(String, Limits)>,
    choose_plan: Option<PlanFn>,
    headers: bool,
    ban: Option<Ban>,
    has_count_if: bool,
    fields: Fields,
    #[cfg(feature = "shared")]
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
            queue: DEFAULT_MAX_QUEUE,
            cost: None,
            limit_from: None,
            true_costs: Vec::new(),
            plans: Vec::new(),
            choose_plan: None,
            headers: false,
            ban: None,
            has_count_if: false,
            fields: Fields::default(),
            #[cfg(feature = "shared")]
            shared: None,
            replaces: None,
        }
    }

    common_settings!();

    /// Gives each key its own allowance.
    pub fn key(self, key: impl Into<Key>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// The most keys that each plan holds, 1,048,576 by default. When full, it drops the least
    /// used.
    pub fn max_keys(self, max_keys: usize) -> Self {
        Self { max_keys, ..self }
    }

    /// Delays a request for up to this long instead of refusing it. One that would wait longer, or
    /// past its `grpc-timeout`, is refused at once.
    pub fn wait(self, max_wait: Duration) -> Self {
        Self { wait: Some(max_wait), ..self }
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
        Self { has_count_if: true, ..self }.settle(move |response| (!counts(response)).then_some(0))
    }

    /// Corrects a request's cost from its response, even past the limit. `None` leaves it as it is.
    pub fn settle(
        self,
        cost: impl Fn(&response::Parts) -> Option<u64> + Send + Sync + 'static,
    ) -> Self {
        self.with_true_cost(TrueCost::FromHead(Box::new(cost)))
    }

    /// Corrects a request's cost to the number in a response header, rounded up.
    ///
    /// A response without the header keeps its cost. So does one whose value is not a number,
    /// which is logged.
    pub fn settle_from_header(self, name: HeaderName) -> Self {
        self.with_true_cost(TrueCost::FromHeader(name))
    }

    /// As [`settle_from_header`](Self::settle_from_header), for a trailer that ends a stream. A
    /// request whose caller leaves before then keeps its cost.
    pub fn settle_from_trailer(self, name: HeaderName) -> Self {
        self.with_true_cost(TrueCost::FromTrailer(name))
    }

    /// Makes each request's [`cost`](Self::cost) an estimate, which its handler can
    /// [take](crate::Reservation::take) and settle at any later time.
    pub fn settle_in_handler(self) -> Self {
        self.with_true_cost(TrueCost::FromHandler)
    }

    /// Makes the unit a byte of response body, charged as it is sent. A response under way is
    /// never cut short; the next request is refused.
    pub fn count_bytes(self) -> Self {
        self.with_true_cost(TrueCost::BodyBytes)
    }

    fn with_true_cost(mut self, true_cost: TrueCost) -> Self {
        self.true_costs.push(true_cost);
        self
    }

    /// Takes a key's limits from its request, such as a customer's own from a database. With
    /// `None` the request gets its plan, or the layer's own limits.
    ///
    /// A key whose limits change keeps what it has used. Limits that cannot work are logged, and
    /// taken as `None`.
    ///
    /// ```
    /// # use tower_weir_core::key;
    /// # use tower_weir_rate::{Limit, Rate, RateLimitLayer};
    /// #[derive(Clone)]
    /// struct Customer {
    ///     id: u64,
    ///     calls_a_month: u64,
    /// }
    ///
    /// RateLimitLayer::builder(Rate::per_minute(10))
    ///     .key(key::from_fn(|request| Some(request.extensions.get::<Customer>()?.id)))
    ///     .limit_from(|request| {
    ///         let customer = request.extensions.get::<Customer>()?;
    ///         Some(Limit::calendar_month(customer.calls_a_month).into())
    ///     })
    ///     .build()?;
    /// # Ok::<(), tower_weir_core::BuildError>(())
    /// ```
    pub fn limit_from(
        self,
        limits: impl Fn(&request::Parts) -> Option<Limits> + Send + Sync + 'static,
    ) -> Self {
        Self { limit_from: Some(Box::new(limits)), ..self }
    }

    /// Adds limits that [`choose_plan`](Self::choose_plan) can pick in place of the layer's own.
    /// Each plan has its own counts.
    pub fn plan(mut self, name: impl Into<String>, limits: impl Into<Limits>) -> Self {
        self.plans.push((name.into(), limits.into()));
        self
    }

    /// Names the request's plan. With `None`, or a name that no plan has, it gets the layer's own
    /// limits. For a name borrowed from the request, use [`choose_plan_ref`](Self::choose_plan_ref).
    pub fn choose_plan<N: AsRef<str>>(
        self,
        choose: impl Fn(&request::Parts) -> Option<N> + Send + Sync + 'static,
    ) -> Self {
        let choose: PlanFn = Box::new(move |request, plans| plans.get(choose(request)?.as_ref()));
        Self { choose_plan: Some(choose), ..self }
    }

    /// As [`choose_plan`](Self::choose_plan), for a name that is borrowed from the request.
    ///
    /// ```
    /// # use tower_weir_rate::{Rate, RateLimitLayer};
    /// RateLimitLayer::builder(Rate::per_second(10))
    ///     .plan("paid", Rate::per_second(100))
    ///     .choose_plan_ref(|request| request.headers.get("x-plan")?.to_str().ok())
    ///     .build()?;
    /// # Ok::<(), tower_weir_core::BuildError>(())
    /// ```
    pub fn choose_plan_ref(
        self,
        choose: impl Fn(&request::Parts) -> Option<&str> + Send + Sync + 'static,
    ) -> Self {
        let choose: PlanFn = Box::new(move |request, plans| plans.get(choose(request)?));
        Self { choose_plan: Some(choose), ..self }
    }

    /// Shuts out, for a time, a key that keeps being refused or keeps failing
    /// [`count_if`](Self::count_if).
    pub fn ban(self, ban: Ban) -> Self {
        Self { ban: Some(ban), ..self }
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
    #[cfg(feature = "shared")]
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
        self.prepare().inspect(|layer| layer.0.activate())
    }

    /// As `build`, but the layer being replaced is not affected until this one is activated.
    #[doc(hidden)]
    pub fn prepare(self) -> Result<RateLimitLayer, BuildError> {
        self.limits.check()?;
        if let Some(key) = &self.key {
            key.check()?;
        }
        check_max_keys(self.max_keys)?;
        if self.true_costs.len() > 1 {
            let problem = "give only one of `count_if`, `count_bytes` and the `settle` methods";
            return Err(BuildError::new("settle", problem));
        }
        if self.limit_from.is_some() && self.key.is_none() {
            let problem = "it gives each key its own limits, so the layer needs a `key`";
            return Err(BuildError::new("limit_from", problem));
        }
        if let Some(ban) = self.ban {
            ban.check(self.key.is_some())?;
        }
        for (index, (name, limits)) in self.plans.iter().enumerate() {
            limits.check()?;
            if self.plans[..index].iter().any(|(earlier, _)| earlier == name) {
                return Err(BuildError::new("plan", format!("two plans are named {name:?}")));
            }
        }
        match (self.plans.is_empty(), &self.choose_plan) {
            (false, None) => Err(BuildError::new("plan", "no `choose_plan` picks among the plans")),
            (true, Some(_)) => Err(BuildError::new("choose_plan", "there is no `plan` to pick")),
            _ => self.prepare_unchecked(),
        }
    }

    /// For `new`, which cannot fail. The algorithms clamp any setting that is out of range.
    pub(super) fn prepare_unchecked(mut self) -> Result<RateLimitLayer, BuildError> {
        let settings = std::mem::take(&mut self.settings);
        let handle = settings.prepare(LayerKind::RateLimit, |reporter| self.guard(reporter));
        handle.map(RateLimitLayer)
    }

    fn guard(self, reporter: &Arc<Reporter>) -> Result<RateLimitGuard, BuildError> {
        let old = self.replaces.as_deref().map(|old| &old.plans);
        let max_keys = self.key.as_ref().map(|_| self.max_keys);
        let bounds = Bounds { max_keys, max_queue: self.queue };
        let settles = !self.true_costs.is_empty();
        let backends = BackendFactory {
            bounds,
            clock: reporter.clock(),
            #[cfg(feature = "shared")]
            shared: self.shared.map(|(sharing, rule)| {
                let old = old.and_then(|old| old.default.backend.as_shared());
                let registration = sharing.registration(&rule, reporter, old);
                let has_limit_from = self.limit_from.is_some();
                shared::Settings { sharing, registration, bounds, settles, has_limit_from }
            }),
        };
        let accounting = Arc::new(Accounting {
            true_cost: self.true_costs.into_iter().next().map(Box::new),
            headers: self.headers,
            fields: self.fields,
            reporter: reporter.clone(),
            next_warning: 0.into(),
        });
        let make_plan = |name: Option<&str>, limits: Limits, old: Option<&Arc<Plan>>| {
            let backend = backends.for_plan(name, limits, old.map(|old| &old.backend));
            backend.map(|backend| Arc::new(Plan::new(name, backend, accounting.clone())))
        };
        let default = make_plan(None, self.limits, old.map(|old| &old.default))?;
        let named = self.plans.into_iter().map(|(name, limits)| {
            make_plan(Some(&name), limits, old.and_then(|old| old.get(&name)))
        });
        let named = named.collect::<Result<_, _>>()?;
        let mut strikes = None;
        if let (Some(ban), Some(key)) = (self.ban, &self.key) {
            let old = self.replaces.as_deref().and_then(|old| old.strikes.as_deref());
            let counts = backends.for_strikes(ban.limits(), old.map(|old| &old.counts))?;
            strikes = Some(Strikes::new(ban, key.clone(), counts, self.has_count_if, reporter));
        }
        Ok(RateLimitGuard {
            strikes,
            plans: Plans::new(default, named, max_keys, old, reporter.clock()),
            key: self.key,
            cost: self.cost,
            limit_from: self.limit_from,
            choose_plan: self.choose_plan,
            max_wait: MaxWait::new(self.wait),
            follows_response: self.headers || settles,
            reporter: reporter.clone(),
        })
    }
}

impl fmt::Debug for RateLimitBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimitBuilder").field("limits", &self.limits).finish_non_exhaustive()
    }
}
