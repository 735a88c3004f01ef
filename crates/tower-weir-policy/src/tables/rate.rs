//! `[[rate_limit]]`.

use std::cmp::Reverse;
use std::sync::Arc;

use http::{request, response};
use tower_weir_config::{
    Cost, CostField, HeadersOrSwitch, KeyChoice, LimitTable, Located, Matcher, PlanTable,
    PolicyError, RateRule, Sharing, StatusPattern,
};
use tower_weir_core::grpc;
use tower_weir_core::key::AllowList;
use tower_weir_rate::{
    Ban, Limits, Meter, RateLimitBuilder, RateLimitGuard, RateLimitHandle, RateLimitLayer,
};

use super::limits::{Inherited, limits};
use super::{BuildResult, Context, RuleSpec, Table};
use crate::callers::{CallerLookup, Callers};

const MAX_PLANS: usize = 100;

impl Table for RateRule {
    type Guard = RateLimitGuard;

    fn key(&self) -> &[KeyChoice] {
        &self.key
    }

    fn tenant_or_caller(&self) -> &[KeyChoice] {
        &[]
    }

    fn build(
        spec: &RuleSpec<'_, Self>,
        old: Option<&RateLimitHandle>,
    ) -> BuildResult<RateLimitGuard> {
        let table = spec.table;
        let own_keys!(refusing RateRule {
            also, key, max_keys, wait, queue, cost, count_if, settle, count_bytes, send_headers,
            fields, ban,
            // The methods that are called below read these.
            rate: _, algorithm: _, burst: _, delay: _, nodelay: _, slices: _, utc_offset: _,
            max_burst: _, warm_up: _, cold_factor: _, plan: _, callers: _, shared: _, on_outage: _,
        }) = Self::clone(table);
        let corrections = [!count_if.is_empty(), settle.is_some(), count_bytes];
        if corrections.into_iter().filter(|&given| given).count() > 1 {
            let setting = if count_bytes { "count_bytes" } else { "settle" };
            return Err(
                spec.error(setting, "give only one of `count_if`, `settle` and `count_bytes`")
            );
        }
        let limits = spec.limits(table, &table.limit(), &also)?;
        spec.check_costs(&limits)?;
        let builder = RateLimitLayer::builder(limits)
            .headers(send_headers || table.headers == HeadersOrSwitch::Send(true));
        let builder = given!(
            refusals!(builder, table),
            key: spec.key("key", &key)?,
            max_keys,
            wait: wait.map(|wait| wait.0),
            queue,
            cost: cost_of_request(&cost),
            count_if: is_counted(&count_if),
            fields: fields.map(|style| style.0),
            ban: ban.map(|ban| Ban::new(ban.after, ban.within.0, ban.duration.0)),
        );
        let builder = match settle {
            Some(CostField::Header(name)) => builder.settle_from_header(name.0),
            Some(CostField::Trailer(name)) => builder.settle_from_trailer(name.0),
            None if count_bytes => builder.count_bytes(),
            None => builder,
        };
        finish!(spec.with_sharing(spec.with_plans(builder)?)?, spec, old)
    }

    fn is_shared(&self) -> bool {
        self.shared.is_some()
    }

    fn callers<'a>(&self, context: &'a Context) -> Option<&'a Arc<Callers>> {
        context.callers.get(&context.source.resolve(self.callers.as_ref()?), self)
    }
}

/// What a request must meet to get a plan.
struct PlanCondition {
    plan: Arc<str>,
    lists: Vec<AllowList>,
    headers: Option<Matcher>,
}

impl RuleSpec<'_, RateRule> {
    /// The limits that the keys of `table`, a rule or a plan, describe.
    fn limits<T>(
        &self,
        table: &Located<T>,
        own: &LimitTable,
        also: &[Located<LimitTable>],
    ) -> Result<Limits, PolicyError> {
        let source = &self.context.source;
        let rule = Inherited { algorithm: self.table.algorithm, utc_offset: self.table.utc_offset };
        let mut all =
            limits(own, rule).map_err(|e| source.error_in(table, e.setting(), e.problem()))?;
        for more in also {
            all.extend(
                limits(more, rule.overridden_by(own))
                    .map_err(|e| source.error_in(more, e.setting(), e.problem()))?,
            );
        }
        let all = Limits::from(all);
        all.check().map_err(|error| source.error_in(table, "also", error.problem()))?;
        Ok(all)
    }

    /// A cost that never fits is a mistake, unless the limit is closed or the cost is for a plan.
    fn check_costs(&self, limits: &Limits) -> Result<(), PolicyError> {
        let capacity = Meter::new(limits.clone(), 0, 0).capacity();
        let cost = self.table.cost.iter().map(Cost::units).max().unwrap_or(0);
        if cost > capacity
            && capacity > 0
            && self.table.plan.is_empty()
            && self.table.callers.is_none()
        {
            let problem =
                format!("a cost of {cost} never fits: the limit admits {capacity} at once");
            return Err(self.error("cost", problem));
        }
        Ok(())
    }

    fn with_sharing(&self, builder: RateLimitBuilder) -> Result<RateLimitBuilder, PolicyError> {
        let Some(exact) = self.sharing(self.table.shared.is_some(), self.table.on_outage)? else {
            return Ok(builder);
        };
        let is_leased = self.table.shared == Some(Sharing::Leased);
        Ok(builder.shared(if is_leased { exact.leased() } else { exact }, &self.name))
    }

    fn with_plans(&self, mut builder: RateLimitBuilder) -> Result<RateLimitBuilder, PolicyError> {
        let mut conditions = Vec::new();
        for (at, plan) in self.table.plan.iter().enumerate() {
            let source = &self.context.source;
            if at == MAX_PLANS {
                return Err(source.error(plan, format!("a rule has at most {MAX_PLANS} plans")));
            }
            if self.table.plan[..at].iter().any(|earlier| earlier.name == plan.name) {
                return Err(source.error_in(
                    plan,
                    "name",
                    format!("two plans are named {:?}", plan.name),
                ));
            }
            conditions.extend(self.condition(plan)?);
            builder = builder.plan(&plan.name, self.limits(plan, &plan.limit(), &plan.also)?);
        }
        let callers = self.caller_lookup()?;
        let own_limits =
            callers.clone().map(|it| move |request: &request::Parts| it.limits(request));
        let choose = (!self.table.plan.is_empty()).then_some(move |request: &request::Parts| {
            let fits = |condition: &&PlanCondition| {
                condition.lists.iter().all(|list| list.contains(request))
                    && condition.headers.as_ref().is_none_or(|headers| headers.surely(request))
            };
            let listed = callers.as_ref().and_then(|callers| callers.plan(request));
            listed.or_else(|| conditions.iter().find(fits).map(|condition| condition.plan.clone()))
        });
        Ok(given!(builder, choose_plan: choose, limit_from: own_limits))
    }

    fn caller_lookup(&self) -> Result<Option<CallerLookup>, PolicyError> {
        let Some(callers) = self.table.callers(self.context).cloned() else { return Ok(None) };
        if self.key("key", &self.table.key)?.is_none() {
            return Err(self.error("callers", "it lists values of `key`, so the rule needs one"));
        }
        // Without such a key, a file that lists anything but addresses has been refused.
        let key = self.listable_key(&self.table.key).ok();
        Ok(Some(CallerLookup { callers, key, client: self.context.client.clone() }))
    }

    /// `None` for a plan that only the `callers` file gives out.
    fn condition(&self, plan: &Located<PlanTable>) -> Result<Option<PlanCondition>, PolicyError> {
        let source = &self.context.source;
        let by_key = plan.keys.as_ref().map(|keys| self.listed(&self.table.key, keys));
        let by_key =
            by_key.transpose().map_err(|problem| source.error_in(plan, "keys", problem))?;
        let by_address =
            plan.client_ip.as_ref().map(|list| self.context.client.clone().within(list.iter()));
        let lists: Vec<_> = by_key.into_iter().chain(by_address).collect();
        let headers = (!plan.headers.is_empty()).then(|| Matcher::from_iter([plan.matching()]));
        if !lists.is_empty() || headers.is_some() {
            return Ok(Some(PlanCondition { plan: plan.name.as_str().into(), lists, headers }));
        }
        if self.table.callers.is_some() {
            return Ok(None);
        }
        let cause =
            "say whom the plan is for: `keys`, `client_ip`, `headers`, or the rule's `callers`";
        Err(source.error(plan, cause))
    }
}

pub(super) fn cost_of_request(
    entries: &[Cost],
) -> Option<impl Fn(&request::Parts) -> u64 + Send + Sync + use<>> {
    let matcher: Matcher = entries.iter().map(Cost::matching).collect();
    let costs: Vec<_> = entries.iter().map(Cost::units).collect();
    (!entries.is_empty()).then_some(move |request: &request::Parts| {
        matcher.least(request, |first| Reverse(first.map_or(1, |at| costs[at]))).0
    })
}

pub(super) fn is_counted(
    listed: &[StatusPattern],
) -> Option<impl Fn(&response::Parts) -> bool + Send + Sync + use<>> {
    let listed = listed.to_vec();
    (!listed.is_empty()).then_some(move |head: &response::Parts| {
        let code = grpc::status(&head.headers).map(StatusPattern::Grpc);
        listed.iter().any(|&pattern| pattern.has_status(head.status) || Some(pattern) == code)
    })
}
