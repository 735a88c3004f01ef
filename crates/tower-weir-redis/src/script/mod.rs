//! The Lua scripts, and the calls of them.

mod decode;
mod encode;
#[cfg(test)]
mod tests;

use std::sync::OnceLock;
use std::time::Duration;

use redis::{Cmd, ToRedisArgs};
use tower_weir_rate::shared::{Batch, Digest, SLOT_LEASE, SlotReport};

pub(crate) use self::decode::{decode, instances_by_rule};
use crate::blocks::BlockUpdate;
use crate::layout::{HashTag, Layout, hash_tag_of};

static LIMITS: Script = Script::new(concat!(
    "local function load_algorithms(...)\n",
    include_str!("algorithms.lua"),
    "end\n",
    include_str!("limits.lua")
));
/// Three scripts in one call, so that an idle instance makes no other.
static HEARTBEAT: Script = Script::new(concat!(
    "local function count_instances()\n",
    include_str!("heartbeat.lua"),
    "end\nlocal function exchange_blocks()\n",
    include_str!("blocks.lua"),
    "end\nlocal function list_versions()\n",
    include_str!("versions.lua"),
    "end\nreturn { count_instances(), exchange_blocks(), list_versions() }\n",
));
static SLOTS: Script = Script::new(include_str!("slots.lua"));
const PROBE: &str = include_str!("probe.lua");

/// The hash tag of the keys that count the instances.
const REGISTRY_TAG: HashTag = 0;

/// The first byte of a limit's parameters.
const GCRA: u8 = 1;
const FIXED_WINDOW: u8 = 2;
const SLIDING_WINDOW: u8 = 3;

/// A Lua script, which is called by its hash unless the server says that it lacks it.
pub(crate) struct Script {
    source: &'static str,
    hash: OnceLock<String>,
}

impl Script {
    pub(crate) const fn new(source: &'static str) -> Self {
        Self { source, hash: OnceLock::new() }
    }

    /// A call on `keys`, which must all have `hash_tag`, as from [`Layout::key`].
    pub(crate) fn on(&'static self, hash_tag: HashTag, keys: impl ToRedisArgs) -> Invocation {
        let keys = keys.to_redis_args();
        Invocation { script: self, hash_tag, keys, args: Vec::new() }
    }

    fn start(&self, command: &mut Cmd, with_source: bool) {
        let hash = || redis::Script::new(self.source).get_hash().to_owned();
        match with_source {
            true => command.arg("EVAL").arg(self.source),
            false => command.arg("EVALSHA").arg(self.hash.get_or_init(hash)),
        };
    }
}

/// A script with its keys and arguments.
pub(crate) struct Invocation {
    script: &'static Script,
    pub(crate) hash_tag: HashTag,
    keys: Vec<Vec<u8>>,
    args: Vec<Vec<u8>>,
}

impl Invocation {
    pub(crate) fn arg(mut self, arg: impl ToRedisArgs) -> Self {
        arg.write_redis_args(&mut self.args);
        self
    }

    pub(crate) fn command(&self, with_source: bool) -> Cmd {
        let mut command = Cmd::new();
        self.script.start(&mut command, with_source);
        command.arg(self.keys.len()).arg(&self.keys).arg(&self.args);
        command
    }
}

/// The call that runs `batches`, of which no two may have the same key.
pub(crate) fn limits(layout: &Layout, batches: &[Batch], with_source: bool) -> Cmd {
    let mut command = Cmd::with_capacity(batches.len() + 6, 64 * batches.len() + 192);
    LIMITS.start(&mut command, with_source);
    encode::keys_and_args(&mut command, layout, batches);
    command
}

/// Reports the slots that an instance holds for one key, and asks for more.
pub(crate) fn slots(layout: &Layout, report: SlotReport<'_>) -> Invocation {
    let SlotReport { rule, key, holder, held, wanted, max } = report;
    let hash_tag = hash_tag_of(key);
    let name = layout.key(hash_tag, format_args!("{rule}:{key:016x}:slots"));
    SLOTS.on(hash_tag, name).arg(holder).arg(held).arg(wanted).arg(max).arg(SLOT_LEASE.as_secs())
}

/// A call that works only where the other scripts would, and otherwise says why.
pub(crate) fn probe(layout: &Layout, hash_tag: HashTag) -> Cmd {
    let mut command = redis::cmd("EVAL");
    command.arg(PROBE).arg(1).arg(layout.key(hash_tag, "probe"));
    command
}

/// What an instance reports of itself.
pub(crate) struct Heartbeat<'a> {
    pub(crate) instance: u64,
    /// The digests of its rules, sorted.
    pub(crate) rules: &'a [u64],
    pub(crate) ttl: Duration,
    /// `false` if it is leaving the group that has these rules.
    pub(crate) is_present: bool,
    pub(crate) blocks: BlockUpdate,
    pub(crate) version: String,
}

/// The reply is the directory for [`instances_by_rule`], the log of blocks, and the versions.
pub(crate) fn heartbeat(layout: &Layout, heartbeat: Heartbeat<'_>) -> Invocation {
    let Heartbeat { instance, rules, ttl, is_present, blocks, version } = heartbeat;
    let rules: Vec<u8> = rules.iter().flat_map(|rule| rule.to_le_bytes()).collect();
    let group = Digest::new("", None).of(&rules);
    let keys = [
        layout.key(REGISTRY_TAG, "groups"),
        layout.key(REGISTRY_TAG, format_args!("{group:016x}:instances")),
        layout.key(REGISTRY_TAG, "blocks:head"),
        layout.key(REGISTRY_TAG, "blocks"),
        layout.key(REGISTRY_TAG, "versions"),
    ];
    let BlockUpdate { cursor, changes } = blocks;
    let call = HEARTBEAT.on(REGISTRY_TAG, &keys);
    let call = call.arg(rules).arg(instance).arg(ttl.as_secs()).arg(is_present);
    call.arg(&cursor.epoch).arg(cursor.length).arg(changes).arg(version)
}
