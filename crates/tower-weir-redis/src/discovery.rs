//! Finding out which server holds which keys, from a Cluster's nodes or from Sentinels.

use std::collections::VecDeque;

use redis::{ConnectionAddr, Value, from_redis_value};

use crate::builder::Config;
use crate::connector::{BoxError, Connection, Connector};
use crate::layout::{HASH_TAGS, HashTag, slot_of};

pub(crate) struct Sentinel {
    /// The name by which the Sentinels know the primary.
    pub(crate) primary: String,
    pub(crate) connector: Connector,
}

pub(crate) struct Topology {
    /// The primary of each hash tag.
    pub(crate) primaries: Vec<ConnectionAddr>,
    pub(crate) is_cluster: bool,
}

impl Topology {
    fn single(address: ConnectionAddr) -> Self {
        Self { primaries: vec![address; HASH_TAGS], is_cluster: false }
    }
}

pub(crate) struct Discovery<'a> {
    config: &'a Config,
    connector: &'a Connector,
    /// The servers to ask, in order: the seeds, and the Cluster nodes that they have named.
    sources: VecDeque<ConnectionAddr>,
    /// To the first source, if that is a Sentinel: those are asked every second.
    connection: Option<Connection>,
}

impl<'a> Discovery<'a> {
    pub(crate) fn new(config: &'a Config) -> Self {
        let connector = config.sentinel.as_ref().map_or(&config.connector, |it| &it.connector);
        Self { config, connector, sources: config.seeds.clone().into(), connection: None }
    }

    /// Asks each source until one answers. The error is the first one's.
    pub(crate) async fn topology(&mut self) -> Result<Topology, String> {
        let mut first_cause = None;
        for _ in 0..self.sources.len() {
            let source = self.sources[0].clone();
            match self.ask(&source).await {
                Ok(topology) => return Ok(topology),
                Err(error) => first_cause.get_or_insert(self.connector.describe(&source, error)),
            };
            self.try_another_source();
        }
        Err(first_cause.unwrap_or_default())
    }

    /// Moves on from the first source, which may be cut off from the rest.
    pub(crate) fn try_another_source(&mut self) {
        self.sources.rotate_left(1);
        self.connection = None;
    }

    async fn ask(&mut self, source: &ConnectionAddr) -> Result<Topology, BoxError> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.connector.connect(source).await?,
        };
        let timeout = self.connector.timeout;
        if let Some(Sentinel { primary, .. }) = &self.config.sentinel {
            let mut command = redis::cmd("SENTINEL");
            command.arg("get-master-addr-by-name").arg(primary);
            let address: Option<_> =
                from_redis_value(connection.call(&command, timeout).await?.extract_error()?)?;
            let unknown = || format!("this Sentinel watches no primary named {primary:?}");
            let (host, port) = address.ok_or_else(unknown)?;
            self.connection = Some(connection);
            return Ok(Topology::single(ConnectionAddr::Tcp(host, port)));
        }
        match connection.call(redis::cmd("CLUSTER").arg("SLOTS"), timeout).await? {
            // It is no Cluster. If there is more to the error, the server says so when it is used.
            Value::ServerError(_) if self.sources.len() == 1 => {
                Ok(Topology::single(source.clone()))
            }
            Value::ServerError(error) => {
                Err(format!("several URLs must be a Cluster's, or need `sentinel`: {error}").into())
            }
            ranges => self.read_slots(source, ranges),
        }
    }

    fn read_slots(&mut self, source: &ConnectionAddr, reply: Value) -> Result<Topology, BoxError> {
        let mut ranges = Vec::new();
        let mut known = self.config.seeds.clone();
        for range in from_redis_value::<Vec<Vec<Value>>>(reply)? {
            let [first, last, primary, ..] = &range[..] else { continue };
            let slots = from_redis_value(first.clone())?..=from_redis_value(last.clone())?;
            ranges.push((slots, address_of(primary, source)?));
            known.extend(range[2..].iter().filter_map(|node| address_of(node, source).ok()));
        }
        let primary_of = |hash_tag| {
            let range = ranges.iter().find(|(slots, _)| slots.contains(&slot_of(hash_tag)));
            range.map(|(_, primary)| primary.clone()).ok_or("the Cluster does not serve all slots")
        };
        let primaries = (0..=HashTag::MAX).map(primary_of).collect::<Result<_, _>>()?;

        // The seeds may all be gone by the next time.
        self.sources.retain(|source| known.contains(source));
        for node in known {
            if !self.sources.contains(&node) {
                self.sources.push_back(node);
            }
        }
        Ok(Topology { primaries, is_cluster: true })
    }
}

/// The address of a node in a reply to `CLUSTER SLOTS`.
fn address_of(node: &Value, source: &ConnectionAddr) -> Result<ConnectionAddr, BoxError> {
    let Some([host, port, ..]) = node.as_sequence() else {
        return Err("the Cluster named a node without an address".into());
    };
    let host: Option<String> = from_redis_value(host.clone())?;
    Ok(address(&host.unwrap_or_default(), from_redis_value(port.clone())?, source))
}

/// The address in the details of `MOVED` or `ASK`, such as `3999 10.0.0.7:6379`.
pub(crate) fn redirect_target(details: &str, source: &ConnectionAddr) -> Option<ConnectionAddr> {
    let (_slot, target) = details.split_once(' ')?;
    let (host, port) = target.rsplit_once(':')?;
    Some(address(host, port.parse().ok()?, source))
}

/// A node without a host is on that of the `source` that named it.
fn address(host: &str, port: u16, source: &ConnectionAddr) -> ConnectionAddr {
    match source {
        _ if !host.is_empty() => ConnectionAddr::Tcp(host.into(), port),
        ConnectionAddr::Tcp(host, _) => ConnectionAddr::Tcp(host.clone(), port),
        _ => source.clone(),
    }
}
