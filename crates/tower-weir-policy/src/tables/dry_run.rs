//! A file's rate limits, asked about requests that are already over.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use http::{Response, request, response};
use smallvec::SmallVec;
use tower_weir_config::{Matcher, PolicyError, PolicyFile, WatchList};
use tower_weir_core::key::{ClientIp, Key, KeyId};
use tower_weir_core::{Admission, AnyHandle, Clock, EventKind, Guard, Outcome, Permit, with_parts};
use tower_weir_rate::{Limits, RateLimitHandle, RateLimitPermit};

use super::{Context, RuleSpec, build_rules, rate};
use crate::PolicyBuilder;
use crate::exempt::Exempt;
use crate::rule::AnyRule;
use crate::version::Version;

/// The rate limits of a file, for `weir replay`. They count in memory, `shared` or not, and make
/// no request wait. Nothing that the file names is contacted.
#[doc(hidden)]
#[expect(missing_debug_implementations, reason = "only `weir replay` uses it")]
pub struct DryRun {
    client: ClientIp,
    exempt: Exempt,
    matcher: Matcher,
    rules: Vec<Rule>,
    others: Vec<AnyHandle>,
    /// Set by a listener, as a refusal in shadow mode otherwise looks like a skipped request.
    has_refused: Arc<AtomicBool>,
}

type Reader<Head, T> = Option<Box<dyn Fn(&Head) -> T>>;

struct Rule {
    /// Always in shadow mode, where a limiter keeps its queue but holds nothing back.
    handle: RateLimitHandle,
    /// Whether the file asks for shadow mode, so that a refusal does not end the request.
    is_shadow: bool,
    key: Option<Key>,
    cost: Reader<request::Parts, u64>,
    count_if: Reader<response::Parts, bool>,
    count_bytes: bool,
}

/// What one rule made of one request.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct Verdict {
    /// The rule's position among the file's rate limits.
    pub rule: usize,
    /// Whose allowance it came from.
    pub key: KeyId,
    /// The units that the request needs in order to be admitted.
    pub cost: u64,
    /// The units that it would have used in the end, had it been admitted.
    pub true_cost: u64,
    /// Whether the rule refused it.
    pub is_refused: bool,
}

impl DryRun {
    /// Builds the rules on `clock`.
    pub fn new(file: &PolicyFile, clock: Clock) -> Result<Self, PolicyError> {
        let has_refused = Arc::<AtomicBool>::default();
        let flag = has_refused.clone();
        let in_code = PolicyBuilder::default().clock(clock).on_event(move |event| {
            if matches!(event.kind, EventKind::WouldRefuse(_)) {
                flag.store(true, Relaxed);
            }
        });
        // The context is never activated, which is what connects to Redis or fetches keys.
        let mut context = Context::new(file, &in_code, None, &mut WatchList::default())?;
        context.is_dry_run = true;
        let built = build_rules(file, &context, &Version::default())?;
        let (rate_limits, others) = built.split_at(file.rate_limit.len());
        let mut rules = Vec::new();
        for (built, table) in rate_limits.iter().zip(&file.rate_limit) {
            let AnyRule::Rate(handle) = &built.rule else { unreachable!("rate limits come first") };
            handle.activate();
            handle.set_shadow(true);
            let spec = RuleSpec { table, name: handle.name().into(), context: &context };
            rules.push(Rule {
                handle: handle.clone().into(),
                is_shadow: table.shadow,
                key: spec.key("key", &table.key)?,
                cost: rate::cost_of_request(&table.cost).map(|cost| Box::new(cost) as _),
                count_if: rate::is_counted(&table.count_if).map(|test| Box::new(test) as _),
                count_bytes: table.count_bytes,
            });
        }
        Ok(Self {
            client: context.client.clone(),
            exempt: Exempt::new(&file.exempt, &[], &context.client),
            matcher: rate_limits.iter().map(|built| built.matching.clone()).collect(),
            rules,
            others: others.iter().map(|built| built.rule.any_handle()).collect(),
            has_refused,
        })
    }

    /// Each rate limit with its own limits, in the file's order.
    pub fn rate_limits(&self) -> impl Iterator<Item = (AnyHandle, Limits)> {
        self.rules.iter().map(|rule| (rule.handle.clone().into(), rule.handle.limits()))
    }

    /// How the policy finds a request's client.
    pub fn client(&self) -> &ClientIp {
        &self.client
    }

    /// The rules of other kinds, which are never asked.
    pub fn other_rules(&self) -> &[AnyHandle] {
        &self.others
    }

    /// Puts a request and its response through the matching rules that `can_judge` it, and says
    /// whether it would have been refused.
    pub fn judge(
        &self,
        request: &request::Parts,
        (response, body_bytes): (&mut Response<()>, u64),
        can_judge: impl Fn(usize) -> bool,
        mut report: impl FnMut(Verdict),
    ) -> bool {
        if self.exempt.covers(request) {
            return false;
        }
        let mut permits = SmallVec::<[(&Rule, RateLimitPermit); 4]>::new();
        for at in self.matcher.possibly(request).filter(|&at| can_judge(at)) {
            let rule = &self.rules[at];
            self.has_refused.store(false, Relaxed);
            let is_refused = match rule.handle.decide(request) {
                Admission::Admit(permit) => {
                    permits.push((rule, permit));
                    false
                }
                _ if self.has_refused.load(Relaxed) => true,
                _ => continue,
            };
            let key = rule.key.as_ref().and_then(|key| key.id(request).ok());
            let cost = rule.cost.as_ref().map_or(1, |cost| cost(request));
            let true_cost = match &rule.count_if {
                Some(is_counted) if !with_parts(response, is_counted) => 0,
                _ if rule.count_bytes => body_bytes,
                _ => cost,
            };
            let key = key.unwrap_or(KeyId::EVERYONE);
            report(Verdict { rule: at, key, cost, true_cost, is_refused });
            if is_refused && !rule.is_shadow {
                permits.into_iter().for_each(|(rule, permit)| rule.handle.revoke(permit));
                return true;
            }
        }
        for (_, mut permit) in permits {
            if permit.on_head(response, Outcome::Neither) {
                permit.on_data(body_bytes.try_into().unwrap_or(usize::MAX));
            }
            permit.on_outcome(Outcome::Neither);
        }
        false
    }
}
