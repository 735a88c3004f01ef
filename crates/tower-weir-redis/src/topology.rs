//! Finding out which server holds which keys.

use std::collections::VecDeque;

use redis::{ConnectionAddr, Value, from_redis_value};

use crate::connector::{Connector, Failure, Link};
use crate::layout::{GROUPS, Group, slot_of};

/// The servers to ask first.
pub(crate) struct Seeds {
    pub(crate) addresses: Vec<ConnectionAddr>,
    pub(crate) sentinel: Option<Sentinel>,
}

pub(crate) struct Sentinel {
    pub(crate) primary: String,
    pub(crate) connector: Connector,
}

pub(crate) struct Topology {
    /// The primary of each group.
    pub(crate) primaries: Vec<ConnectionAddr>,
    pub(crate) is_cluster: bool,
}

impl Topology {
    fn single(address: ConnectionAddr) -> Self {
        Self { primaries: vec![address; GROUPS], is_cluster: false }
    }
}

pub(crate) struct Scout<'a> {
    seeds: &'a Seeds,
    connector: &'a Connector,
    /// Whom to ask, in order.
    informants: VecDeque<ConnectionAddr>,
    /// To the first informant, if that is a Sentinel: those are asked every second.
    link: Option<Link>,
}

impl<'a> Scout<'a> {
    pub(crate) fn new(seeds: &'a Seeds, nodes: &'a Connector) -> Self {
        let connector = seeds.sentinel.as_ref().map_or(nodes, |sentinel| &sentinel.connector);
        Self { seeds, connector, informants: seeds.addresses.clone().into(), link: None }
    }

    /// Asks until someone answers. The error is the first one's.
    pub(crate) async fn discover(&mut self) -> Result<Topology, String> {
        let mut first_cause = None;
        for _ in 0..self.informants.len() {
            let informant = self.informants[0].clone();
            match self.ask(&informant).await {
                Ok(topology) => return Ok(topology),
                Err(failure) => {
                    first_cause.get_or_insert(self.connector.describe(&informant, failure))
                }
            };
            self.move_on();
        }
        Err(first_cause.unwrap_or_default())
    }

    /// Turns to another informant, as this one may be cut off from the rest.
    pub(crate) fn move_on(&mut self) {
        self.informants.rotate_left(1);
        self.link = None;
    }

    async fn ask(&mut self, informant: &ConnectionAddr) -> Result<Topology, Failure> {
        let mut link = match self.link.take() {
            Some(link) => link,
            None => self.connector.connect(informant).await?,
        };
        let patience = self.connector.patience;
        if let Some(Sentinel { primary, .. }) = &self.seeds.sentinel {
            let mut question = redis::cmd("SENTINEL");
            question.arg("get-master-addr-by-name").arg(primary);
            let address: Option<_> =
                from_redis_value(link.call(&question, patience).await?.extract_error()?)?;
            let unknown = || format!("this Sentinel watches no primary named {primary:?}");
            let (host, port) = address.ok_or_else(unknown)?;
            self.link = Some(link);
            return Ok(Topology::single(ConnectionAddr::Tcp(host, port)));
        }
        match link.call(redis::cmd("CLUSTER").arg("SLOTS"), patience).await? {
            // If there is more to the error than that, the server will say so when it is used.
            Value::ServerError(_) if self.informants.len() == 1 => {
                Ok(Topology::single(informant.clone()))
            }
            Value::ServerError(error) => {
                Err(format!("several URLs must be a Cluster's, or need `sentinel`: {error}").into())
            }
            ranges => self.read_slots(informant, ranges),
        }
    }

    fn read_slots(
        &mut self,
        informant: &ConnectionAddr,
        reply: Value,
    ) -> Result<Topology, Failure> {
        let (mut ranges, mut known) = (Vec::new(), self.seeds.addresses.clone());
        for range in from_redis_value::<Vec<Vec<Value>>>(reply)? {
            let [first, last, primary, ..] = &range[..] else { continue };
            let slots = from_redis_value(first.clone())?..=from_redis_value(last.clone())?;
            ranges.push((slots, address_of(primary, informant)?));
            known.extend(range[2..].iter().filter_map(|node| address_of(node, informant).ok()));
        }
        let primary_of = |group| {
            let range = ranges.iter().find(|(slots, _)| slots.contains(&slot_of(group)));
            range.map(|(_, primary)| primary.clone()).ok_or("the Cluster does not serve all slots")
        };
        let primaries = (0..=Group::MAX).map(primary_of).collect::<Result<_, _>>()?;

        // The seeds may all be gone by the next time.
        self.informants.retain(|informant| known.contains(informant));
        for node in known {
            if !self.informants.contains(&node) {
                self.informants.push_back(node);
            }
        }
        Ok(Topology { primaries, is_cluster: true })
    }
}

/// A node without a host is on the informant's.
fn address_of(node: &Value, informant: &ConnectionAddr) -> Result<ConnectionAddr, Failure> {
    let Some([host, port, ..]) = node.as_sequence() else {
        return Err("the Cluster named a node without an address".into());
    };
    let host = from_redis_value::<Option<String>>(host.clone())?.filter(|host| !host.is_empty());
    let host = match (host, informant) {
        (Some(host), _) => host,
        (None, ConnectionAddr::Tcp(host, _)) => host.clone(),
        (None, _) => return Ok(informant.clone()),
    };
    Ok(ConnectionAddr::Tcp(host, from_redis_value(port.clone())?))
}
