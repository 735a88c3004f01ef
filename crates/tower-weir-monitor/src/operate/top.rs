//! Who is refused, busiest and blocked, and which policy each instance runs.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::HeaderMap;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use tower_weir_core::callers::{Block, Ranking};
use tower_weir_core::key::KeyRecord;
use tower_weir_core::{AnyHandle, whole_seconds};

use super::{Access, Api, ApiError, NamedRule, caller_json, merged, shown_value};
use crate::history::RECENT_SECONDS;
use crate::{HOST, Monitor};

const MAX_RULES: usize = 50;
const MAX_BLOCKS: usize = 100;
/// A list has this many callers, and beyond them any that may have 1% of its total.
const MIN_CALLERS: usize = 10;
/// A count can be a tenth too low, so a caller with 1% is counted as at least 0.9%, or 1 in 112.
const LISTED_ONE_IN: u64 = 112;
const CALLERS_IN_ALERTS: usize = 3;

impl Api {
    pub(super) async fn top(&self, headers: &HeaderMap) -> Result<Value, ApiError> {
        let access = self.access(headers)?;
        self.off_runtime(move |monitor| top(monitor, access)).await
    }
}

fn top(monitor: &Monitor, access: Access) -> Value {
    let all = NamedRule::all(monitor);
    let keyed = all.iter().filter(|rule| rule.handle.key().is_some()).map(|rule| {
        let callers = rule.handle.reporter().callers();
        let limit = LISTED_ONE_IN as usize;
        (rule, callers.refused_most(limit), callers.busiest(limit), callers.blocks())
    });
    let mut active: Vec<_> = keyed
        .filter(|(_, refused, busiest, blocks)| {
            refused.total + busiest.total > 0 || !blocks.is_empty()
        })
        .collect();
    active.sort_by_key(|(_, refused, busiest, blocks)| {
        Reverse((refused.total, blocks.len(), busiest.total))
    });
    let rules = active.iter().take(MAX_RULES).map(|(rule, refused, busiest, blocks)| {
        let listed = blocks.iter().take(MAX_BLOCKS);
        let lists = json!({
            "refusals": refused.total,
            "refused": ranking_json(&rule.handle, refused, access),
            "requests": busiest.total,
            "busiest": ranking_json(&rule.handle, busiest, access),
            "blocks": blocks.len(),
            "blocked": Vec::from_iter(listed.map(|block| block_json(&rule.handle, block, access))),
        });
        merged(rule.to_json(), lists)
    });
    json!({
        "host": *HOST,
        "access": access.as_str(),
        "rules": Vec::from_iter(rules),
        "more_rules": active.len().saturating_sub(MAX_RULES),
        "instances": instances(monitor, &all),
    })
}

fn ranking_json(rule: &AnyHandle, ranking: &Ranking, access: Access) -> Vec<Value> {
    let is_listed = |(rank, (_, count)): &(usize, &(KeyRecord, u64))| {
        *rank < MIN_CALLERS || count * LISTED_ONE_IN >= ranking.total
    };
    let listed = ranking.top.iter().enumerate().take_while(is_listed);
    let entry = |key, count| merged(caller_json(rule, key, access), json!({ "count": count }));
    listed.map(|(_, (key, count))| entry(key, count)).collect()
}

fn block_json(rule: &AnyHandle, block: &Block, access: Access) -> Value {
    json!({
        "fingerprint": block.fingerprint.to_string(),
        "value": block.key.as_ref().and_then(|key| shown_value(rule, key, access)),
        "seconds_left": whole_seconds(block.ends_in),
        "ban": block.is_ban,
    })
}

/// What an alert adds to its summary. It goes to third parties, so it shows what a guest may see.
pub(crate) fn most_refused(rule: &AnyHandle) -> String {
    let callers = rule.reporter().callers();
    let span = Duration::from_secs(RECENT_SECONDS as u64);
    let Ranking { total, top, .. } = callers.still_refused_most(CALLERS_IN_ALERTS, span);
    let named = top.iter().map(|(key, count)| {
        let name = match shown_value(rule, key, Access::Guest) {
            _ if key.is_missing() => "requests with no key".into(),
            Some(value) => value,
            None => callers.fingerprint(key).to_string(),
        };
        format!("{name} ({:.0}%)", 100.0 * *count as f64 / total as f64)
    });
    let named = Vec::from_iter(named).join(", ");
    if named.is_empty() { named } else { format!("; most refused: {named}") }
}

/// The version of a policy that this instance runs, as the line that other instances are sent:
/// the version, when it was loaded, the process and the host.
pub(crate) struct PolicyVersion(pub(crate) Arc<str>);

impl PolicyVersion {
    /// The version is the start of the text's SHA-256, as `sha256sum` prints it.
    pub(crate) fn of(text: &str, before: Option<Self>) -> Self {
        let hash = digest(&SHA256, text.as_bytes());
        let version: String = hash.as_ref()[..6].iter().map(|byte| format!("{byte:02x}")).collect();
        before.filter(|before| before.0.starts_with(&version)).unwrap_or_else(|| {
            let since = humantime::format_rfc3339_seconds(SystemTime::now());
            Self(format!("{version} {since} {} {}", std::process::id(), HOST.escape_debug()).into())
        })
    }
}

/// This instance first, then those that share a rule with it.
fn instances(monitor: &Monitor, rules: &[NamedRule]) -> Vec<Value> {
    let own: Vec<_> = monitor.read(|registry| {
        let versions = registry.groups.values().filter_map(|group| group.version.as_ref());
        versions.map(|version| version.0.to_string()).collect()
    });
    let mut heard = rules.iter().map(|rule| rule.handle.reporter().callers().versions());
    let mut others = heard.find(|lines| !lines.is_empty()).unwrap_or_default().to_vec();
    // What Redis has of this instance may be a heartbeat behind.
    let process = |line: &str| line.splitn(3, ' ').nth(2).map(str::to_owned);
    others.retain(|other| own.iter().all(|line| process(line) != process(other)));
    others.sort_by_key(|line| process(line));
    let describe = |(index, line): (usize, &String)| {
        let [version, since, process, host] = *Vec::from_iter(line.splitn(4, ' ')) else {
            return None;
        };
        Some(json!({
            "host": host,
            "process": process,
            "version": version,
            "since": since,
            "is_this": index < own.len(),
        }))
    };
    own.iter().chain(&others).enumerate().filter_map(describe).collect()
}
