//! Putting logged requests through the policy, and counting what each rule does to each caller.

use std::cmp::Reverse;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use http::{Request, Response, request};
use tower_weir_config::{KeyPart, PolicyError, PolicyFile, RateRule};
use tower_weir_core::key::{self, KeyId, PeerAddr, RouteName};
use tower_weir_core::{AnyHandle, Clock, Nanos};
use tower_weir_policy::{DryRun, Verdict};
use tower_weir_rate::{Limits, Meter};

use super::demand::{Demand, Sizer};
use super::fields::{Fields, Needs};
use super::read::{Logged, Skipped};
use super::report::{CallerReport, Report, RuleReport, Suggestion, UnjudgedRule};

const MAX_LISTED_CALLERS: usize = 10;
const SECOND: Nanos = 1_000_000_000;

pub(super) struct Judge {
    policy: DryRun,
    /// This and `tallies` have an entry for each rate limit.
    needs: Vec<Needs>,
    tallies: Vec<Tally>,
    /// The log's clock, in Unix time.
    now: Arc<AtomicU64>,
    start: Nanos,
    has_fractions: bool,
    /// How many lines have recorded each set of fields. A log has only a few.
    lines: Vec<(Fields, u64)>,
    refused: u64,
    /// Used again for each line, to keep their allocations.
    request: request::Parts,
    response: Response<()>,
}

/// What one rate limit has done.
struct Tally {
    handle: AnyHandle,
    limits: Limits,
    sizers: Vec<Sizer>,
    callers: HashMap<KeyId, Caller>,
    /// What all callers asked together, if the rule has no key.
    shared: Option<Vec<Demand>>,
    is_by_address: bool,
}

#[derive(Default)]
struct Caller {
    requests: u64,
    refused: u64,
    /// One for each sizer.
    demands: Vec<Demand>,
    first_refusal: Option<Box<FirstRefusal>>,
}

struct FirstRefusal {
    line: u64,
    client: IpAddr,
    /// Unless it may be a secret.
    key: Option<String>,
}

impl Judge {
    pub(super) fn new(file: &PolicyFile, start: Nanos) -> Result<Self, PolicyError> {
        let now = Arc::new(AtomicU64::new(start));
        let time = now.clone();
        let policy =
            DryRun::new(file, Clock::from_fn(move || Duration::from_nanos(time.load(Relaxed))))?;
        let rules = policy.rate_limits().zip(&file.rate_limit);
        let tallies = rules.map(|((handle, limits), rule)| Tally::new(handle, limits, rule, start));
        Ok(Self {
            needs: file.rate_limit.iter().map(|rule| Needs::of_rule(rule)).collect(),
            tallies: tallies.collect(),
            policy,
            now,
            start,
            has_fractions: false,
            lines: Vec::new(),
            refused: 0,
            request: Request::new(()).into_parts().0,
            response: Response::new(()),
        })
    }

    /// Requests must come in the order of their times.
    pub(super) fn judge(&mut self, time: Nanos, logged: Logged) {
        let Logged { line, client, method, uri, headers, route, status, grpc_status, bytes, known } =
            logged;
        self.now.store(time, Relaxed);
        self.has_fractions |= !time.is_multiple_of(SECOND);
        match self.lines.iter_mut().find(|(fields, _)| *fields == known) {
            Some((_, count)) => *count += 1,
            None => self.lines.push((known, 1)),
        }
        let Self { request, response, needs, tallies, .. } = self;
        request.method = method;
        request.uri = uri;
        request.headers.clear();
        request.headers.extend(headers);
        request.extensions.clear();
        request.extensions.insert(PeerAddr(SocketAddr::new(client, 0)));
        if let Some(route) = route {
            request.extensions.insert(RouteName(route));
        }
        *response.status_mut() = status;
        response.headers_mut().clear();
        if let Some(code) = grpc_status {
            response.headers_mut().insert("grpc-status", u16::from(code).into());
        }
        let request = &*request;
        let can_judge =
            |at: usize| needs[at].never_logged.is_none() && known.contains(needs[at].fields);
        let count = |verdict: Verdict| {
            let client = self.policy.client().find(request).unwrap_or(client);
            let group = KeyId::of(&self.policy.client().group_of(client));
            let tally = &mut tallies[verdict.rule];
            let is_by_address = tally.is_by_address;
            let caller = tally.count(verdict, group, time - self.start);
            if verdict.is_refused && caller.first_refusal.is_none() {
                let key = is_by_address.then(|| group_text(client, group));
                caller.first_refusal = Some(Box::new(FirstRefusal { line, client, key }));
            }
        };
        self.refused += u64::from(self.policy.judge(request, (response, bytes), can_judge, count));
    }

    pub(super) fn report(self, file: &PolicyFile, skipped: Vec<Skipped>) -> Report {
        let judged = self.lines.iter().map(|(_, count)| count).sum();
        let mut rules = Vec::new();
        let mut unjudged_rules = Vec::new();
        for ((tally, needs), rule) in self.tallies.iter().zip(&self.needs).zip(&file.rate_limit) {
            let (lacking, lines) = self.lines_without(needs.fields);
            let unlogged =
                needs.never_logged.clone().or((lines == judged).then(|| lacking.describe()));
            let reason = match unlogged {
                _ if rule.enabled == Some(false) => Some("it has `enabled = false`".into()),
                what => what.map(|what| format!("the log does not record {what}")),
            };
            if let Some(reason) = reason {
                unjudged_rules.push(UnjudgedRule { name: tally.handle.name().into(), reason });
                continue;
            }
            let mut notes = self.notes(rule, &tally.limits, file);
            if lines > 0 {
                notes.push(format!("it left out {lines} lines that lack {}", lacking.describe()));
            }
            rules.push(tally.report(rule.shadow, notes));
        }
        unjudged_rules.extend(self.policy.other_rules().iter().map(|rule| {
            UnjudgedRule {
                name: rule.name().into(),
                reason:
                    "it is not a rate limit, and a log cannot say how the service would have fared"
                        .into(),
            }
        }));
        let date = |time| {
            let time = SystemTime::UNIX_EPOCH + Duration::from_nanos(time);
            humantime::format_rfc3339_seconds(time).to_string()
        };
        let skipped_lines = skipped.iter().map(|skipped| skipped.count).sum();
        Report {
            lines: judged + skipped_lines,
            requests: judged,
            refused: self.refused,
            from: date(self.start),
            to: date(self.now.load(Relaxed)),
            rules,
            unjudged_rules,
            skipped_lines,
            skipped,
        }
    }

    /// Which of these fields some lines lack, and how many lines do.
    fn lines_without(&self, fields: Fields) -> (Fields, u64) {
        let lacking = self.lines.iter().filter(|(known, _)| !known.contains(fields));
        lacking.fold((Fields::default(), 0), |(all, sum), &(known, count)| {
            (all | fields.without(known), sum + count)
        })
    }

    /// Where the replay of a rule may differ from what would have happened.
    fn notes(&self, rule: &RateRule, limits: &Limits, file: &PolicyFile) -> Vec<String> {
        let mut notes = Vec::new();
        let exceptions = Needs::of_exceptions(rule, file);
        let (lacking, lines) = self.lines_without(exceptions.fields);
        notes.extend(exceptions.never_logged.or((lines > 0).then(|| lacking.describe())).map(
            |what| {
                format!("an exemption, cost or plan reads {what}, which the log does not record")
            },
        ));
        let capacity = Meter::new(limits.clone(), 0, 0).capacity() as f64;
        let is_finer = limits.iter().any(|limit| capacity < limit.rate().as_per_second());
        if is_finer && !self.has_fractions {
            notes.push("the log has whole seconds, so it overstates bursts to this rule".into());
        }
        notes
    }
}

/// An address, with `/64` if it stands for its network.
fn group_text(client: IpAddr, group: KeyId) -> String {
    let IpAddr::V6(address) = client else { return client.to_string() };
    let network = std::net::Ipv6Addr::from_bits(address.to_bits() >> 64 << 64);
    let is_grouped = KeyId::of(&key::group_of(network.into())) == group;
    if is_grouped { format!("{network}/64") } else { client.to_string() }
}

impl Tally {
    fn new(handle: AnyHandle, limits: Limits, rule: &RateRule, start: Nanos) -> Self {
        let parts = || rule.key.iter().flat_map(|choice| &choice.0);
        Self {
            handle,
            sizers: limits.iter().map(|&limit| Sizer::new(limit, start)).collect(),
            limits,
            callers: HashMap::default(),
            shared: parts().all(|part| *part == KeyPart::None).then(Vec::new),
            is_by_address: parts().all(|part| matches!(part, KeyPart::ClientIp | KeyPart::None)),
        }
    }

    /// The callers of a rule that has no key are told apart by `address`.
    fn count(&mut self, verdict: Verdict, address: KeyId, now: Nanos) -> &mut Caller {
        let key = if self.shared.is_some() { address } else { verdict.key };
        let caller = self.callers.entry(key).or_default();
        caller.requests += 1;
        caller.refused += u64::from(verdict.is_refused);
        let demands = self.shared.as_mut().unwrap_or(&mut caller.demands);
        if demands.is_empty() {
            *demands = self.sizers.iter().map(|_| Demand::default()).collect();
        }
        for (sizer, demand) in self.sizers.iter().zip(demands) {
            sizer.observe(demand, now, verdict.cost, verdict.true_cost);
        }
        caller
    }

    fn report(&self, shadow: bool, notes: Vec<String>) -> RuleReport {
        let callers = self.callers.values();
        let refused = callers.clone().filter_map(|it| Some((it, it.first_refusal.as_deref()?)));
        let mut refused: Vec<_> = refused.collect();
        refused.sort_unstable_by_key(|(caller, first)| (Reverse(caller.refused), first.line));
        let top = refused.iter().take(MAX_LISTED_CALLERS).map(|(caller, first)| CallerReport {
            key: first.key.clone(),
            requests: caller.requests,
            refused: caller.refused,
            first_refused_line: first.line,
            first_refused_client: first.client,
        });
        RuleReport {
            name: self.handle.name().into(),
            shadow,
            keyed: self.shared.is_none(),
            requests: callers.clone().map(|caller| caller.requests).sum(),
            refused: callers.map(|caller| caller.refused).sum(),
            delayed: self.handle.stats().delayed,
            callers: self.callers.len() as u64,
            callers_refused: refused.len() as u64,
            top: top.collect(),
            suggestions: (0..self.sizers.len()).filter_map(|at| self.suggestion(at)).collect(),
            notes,
        }
    }

    fn suggestion(&self, at: usize) -> Option<Suggestion> {
        let all = self.callers.values().map(|caller| &caller.demands).chain(&self.shared);
        let mut peaks: Vec<_> = all.filter_map(|demands| Some(demands.get(at)?.peak)).collect();
        peaks.sort_unstable_by_key(|&peak| Reverse(peak));
        let sizer = &self.sizers[at];
        // Only the callers before this position need more than the one at it.
        let rate = |position: usize| Some(sizer.rate(*peaks.get(position)?));
        Some(Suggestion {
            algorithm: sizer.algorithm(),
            one_percent: rate(peaks.len() / 100)?,
            tenth_percent: rate(peaks.len() / 1_000)?,
            nobody: rate(0)?,
        })
    }
}
