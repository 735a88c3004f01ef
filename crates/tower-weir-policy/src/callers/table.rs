//! What a `callers` file says, ready to be looked up.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use foldhash::HashMap;
use http::request::Parts;
use ipnet::IpNet;
use ring::digest::{SHA256, digest};
use tower_weir_config::{CallerError, CallersFile, KeyChoice, LimitTable, PolicyError, Quantity};
use tower_weir_core::key::{self, Key};
use tower_weir_rate::Limits;

use crate::tables::keys::{is_network, listable_part};
use crate::tables::limits::{Inherited, limits};

const MAX_CALLERS: usize = 10_000_000;

/// The settings of a rule that give a file its meaning. Rules that agree on them share one table.
#[derive(Clone, PartialEq)]
pub(crate) struct Schema {
    pub(crate) key: Vec<KeyChoice>,
    pub(crate) plans: Vec<String>,
    pub(crate) inherited: Inherited,
}

/// What a listed caller gets.
pub(crate) enum Grant {
    Plan(Arc<str>),
    Limits(Limits),
}

/// The first half of a key's SHA-256. Finding another key with the same one takes about 2^128
/// tries, and the keys themselves need not stay in memory.
type Digest = [u8; 16];

#[derive(Default)]
pub(crate) struct CallerTable {
    /// Of the text that it was read from.
    pub(super) checksum: u64,
    /// Each distinct value of the file. The maps hold indexes into it.
    grants: Vec<Grant>,
    by_key: HashMap<Digest, u32>,
    by_network: HashMap<IpNet, u32>,
    prefix_lengths: BTreeSet<u8>,
    // So that a request is not hashed to look for what the file does not have.
    pub(super) has_plans: bool,
    pub(super) has_limits: bool,
}

impl CallerTable {
    pub(super) fn parse(file: &CallersFile, schema: &Schema) -> Result<Self, PolicyError> {
        let mut table = Self { checksum: file.checksum(), ..Self::default() };
        // Most callers share a few values, so each is parsed once and found again by its text.
        let mut known = HashMap::<String, u32>::default();
        let mut written = String::new();
        file.for_each(|key, values| {
            written.clear();
            values.iter().for_each(|value| written.extend([value, "\n"]));
            let index = match known.get(&written) {
                Some(&index) => index,
                None => {
                    let index = table.grants.len() as u32;
                    table.grants.push(schema.grant(values).map_err(CallerError::Value)?);
                    known.insert(written.clone(), index);
                    index
                }
            };
            table.insert(key, index, schema).map_err(CallerError::Key)
        })?;
        table.has_plans = table.grants.iter().any(|grant| matches!(grant, Grant::Plan(_)));
        table.has_limits = table.grants.iter().any(|grant| matches!(grant, Grant::Limits(_)));
        Ok(table)
    }

    fn insert(&mut self, key: &str, grant: u32, schema: &Schema) -> Result<(), String> {
        if self.by_key.len() + self.by_network.len() == MAX_CALLERS {
            return Err(format!("a file has at most {MAX_CALLERS} callers"));
        }
        let earlier = if is_network(key, &schema.key) {
            let network = key::parse_network(key)?.trunc();
            self.prefix_lengths.insert(network.prefix_len());
            self.by_network.insert(network, grant)
        } else {
            listable_part(&schema.key)?;
            self.by_key.insert(digest_of_entry(key)?, grant)
        };
        if earlier.is_some() {
            return Err("duplicate key: an earlier line lists this caller".into());
        }
        Ok(())
    }

    /// The entry for the value of `key`, or else for the narrowest network that holds the client.
    pub(super) fn find(
        &self,
        request: &Parts,
        key: Option<&Key>,
        client: impl FnOnce() -> Option<IpAddr>,
    ) -> Option<&Grant> {
        let by_key = || self.by_key.get(&digest_of_request(key?, request)?);
        let by_network = || {
            let client = (!self.by_network.is_empty()).then(client)??;
            let networks = self.prefix_lengths.iter().rev().map(|&bits| IpNet::new(client, bits));
            networks.flatten().find_map(|network| self.by_network.get(&network.trunc()))
        };
        by_key().or_else(by_network).map(|&index| &self.grants[index as usize])
    }
}

impl Schema {
    fn grant(&self, values: &[&str]) -> Result<Grant, String> {
        if let [name] = values {
            if self.plans.iter().any(|plan| plan == name) {
                return Ok(Grant::Plan((*name).into()));
            }
            if !looks_like_a_rate(name) {
                let plans = self.plans.iter().map(String::as_str);
                let known: Vec<_> = plans.chain(["unlimited", "100/s"]).collect();
                return Err(tower_weir_config::unknown("plan or rate", name, &known));
            }
        }
        let rate = values.iter().map(|&rate| Quantity(rate.into())).collect();
        let limits = limits(&LimitTable { rate, ..LimitTable::default() }, self.inherited);
        limits.map(|it| Grant::Limits(it.into())).map_err(|error| error.problem().to_owned())
    }
}

/// The error about a rate quotes it, so it must not be a key on the wrong side of the `=`.
fn looks_like_a_rate(text: &str) -> bool {
    const MAX_RATE_LENGTH: usize = 24;
    let is_short_number =
        text.starts_with(|c: char| c.is_ascii_digit()) && text.len() <= MAX_RATE_LENGTH;
    is_short_number || text.eq_ignore_ascii_case("unlimited")
}

/// `key` is the caller's key itself, or `sha256:` and its hash in hexadecimal.
fn digest_of_entry(key: &str) -> Result<Digest, String> {
    let hashed = key.split_once(':').filter(|(kind, _)| {
        ["sha256", "sha-256"].iter().any(|name| kind.eq_ignore_ascii_case(name))
    });
    let Some(hex) = hashed.map(|(_, hex)| hex.trim()) else {
        return if key.is_empty() {
            Err("the key is empty".into())
        } else {
            Ok(sha256(key.as_bytes()))
        };
    };
    let is_whole = hex.len() == 64 && hex.bytes().all(|digit| digit.is_ascii_hexdigit());
    let first_half = is_whole.then(|| u128::from_str_radix(&hex[..32], 16).ok()).flatten();
    first_half.map(u128::to_be_bytes).ok_or_else(|| {
        "`sha256:` takes 64 hexadecimal digits, as `printf %s KEY | sha256sum` prints".into()
    })
}

fn digest_of_request(key: &Key, request: &Parts) -> Option<Digest> {
    key.value(request)?.as_text().map(|text| sha256(text.as_bytes()))
}

fn sha256(key: &[u8]) -> Digest {
    let whole = digest(&SHA256, key);
    std::array::from_fn(|at| whole.as_ref()[at])
}
