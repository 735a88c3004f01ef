//! Sending errands down one connection and handing out the replies.
//!
//! Nothing is sent twice unless the server has said that it did not run.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesOrdered;
use redis::aio::MultiplexedConnection;
use redis::{Pipeline, RedisResult, Value};
use tokio::time::{Instant, sleep_until};
use tower_weir_rate::shared::Errand;

use super::Node;
use crate::connector::{Failure, silence};
use crate::hub::Hub;
use crate::inbox::Load;
use crate::layout::group_of;
use crate::script::{self, By};

/// With this many flights unanswered, questions gather instead: a busy server gets fuller calls.
const MOST_FLIGHTS: usize = 8;
/// A flight takes no more errands past this many steps, so that Redis works on one while we
/// hand out the last.
const FULL_FLIGHT: usize = 128;
const PROBE_EVERY: Duration = Duration::from_secs(1);
const GARBLED: &str = "its reply is not the script's";

pub(super) struct Pump<'a> {
    node: &'a Node,
    hub: &'a Hub,
    connection: MultiplexedConnection,
    /// Oldest first, as are their replies.
    flights: VecDeque<Flight>,
    replies: FuturesOrdered<BoxFuture<'static, RedisResult<Vec<Value>>>>,
    under_way: usize,
    /// The first deadline in the inbox, if anything is there.
    inbox_due: Option<Instant>,
    /// Since when a reply has been awaited.
    silent_since: Instant,
    /// Since when every errand has been overdue.
    late_since: Option<Instant>,
    next_probe: Instant,
    /// Whether the last questions came in company.
    busy: bool,
    /// Whether the keys of a call must share a hash tag.
    sharded: bool,
}

/// Calls that were written together. A probe, and a flight that is overdue, has none to complete.
struct Flight {
    calls: Vec<Vec<Errand>>,
    questions: usize,
    due: Instant,
}

impl<'a> Pump<'a> {
    pub(super) fn new(node: &'a Node, hub: &'a Hub, connection: MultiplexedConnection) -> Self {
        let (now, (flights, replies)) = (Instant::now(), Default::default());
        Self {
            node,
            hub,
            connection,
            flights,
            replies,
            under_way: 0,
            inbox_due: Some(now + hub.setup.timeout),
            silent_since: now,
            late_since: None,
            next_probe: now + PROBE_EVERY,
            busy: false,
            sharded: node.in_cluster,
        }
    }

    pub(super) async fn run(mut self) -> Result<Infallible, Failure> {
        let mut alarm = pin!(sleep_until(self.next_probe));
        loop {
            if self.inbox_due.take_if(|_| self.flights.len() < MOST_FLIGHTS).is_some() {
                if self.busy || !self.flights.is_empty() {
                    // Requests that are ready to run get into the same call.
                    tokio::task::yield_now().await;
                }
                let due = Instant::now() + self.hub.setup.timeout;
                self.node.inbox.take(due).for_each(|load| self.send(load, By::Hash));
                self.busy = self.under_way > 1;
            }
            self.node.inbox.set_under_way(self.under_way);
            // An alarm that is too early is left to ring, which is cheaper than moving it.
            let deadline = self.next_deadline();
            if deadline < alarm.deadline() {
                alarm.as_mut().reset(deadline);
            }
            tokio::select! {
                biased;
                Some(replies) = self.replies.next() => self.land(replies?)?,
                () = &mut alarm => {
                    self.keep_time()?;
                    alarm.as_mut().reset(self.next_deadline());
                }
                () = self.node.inbox.rung() => {
                    let due = Instant::now() + self.hub.setup.timeout;
                    self.inbox_due = Some(self.node.inbox.set_due(due));
                }
            }
        }
    }

    fn send(&mut self, Load { mut errands, due }: Load, by: By) {
        let sharded = self.sharded;
        let call_of = |errand: &Errand| if sharded { group_of(errand.key()) } else { 0 };
        errands.sort_by_key(call_of);
        let mut errands = errands.into_iter().peekable();
        while errands.peek().is_some() {
            let (mut calls, mut steps, mut questions) = (Vec::<Vec<Errand>>::new(), 0, 0);
            while let Some(errand) = errands.next_if(|_| steps < FULL_FLIGHT) {
                (steps, questions) = (steps + errand.steps().len(), questions + errand.questions());
                match calls.last_mut().filter(|call| call_of(&call[0]) == call_of(&errand)) {
                    Some(call) => call.push(errand),
                    None => calls.push(vec![errand]),
                }
            }
            let mut pipeline = Pipeline::with_capacity(calls.len());
            for call in &calls {
                pipeline.add_command(script::run(by, &self.hub.setup.layout, call));
            }
            self.launch(pipeline, Flight { calls, questions, due });
        }
    }

    fn launch(&mut self, pipeline: Pipeline, flight: Flight) {
        if self.flights.is_empty() {
            self.silent_since = Instant::now();
        }
        self.under_way += flight.questions;
        self.flights.push_back(flight);
        let mut connection = self.connection.clone();
        self.replies.push_back(Box::pin(async move {
            connection.send_packed_commands(&pipeline, 0, pipeline.len()).await
        }));
    }

    fn land(&mut self, replies: Vec<Value>) -> Result<(), Failure> {
        let Flight { calls, questions, due } = self.flights.pop_front().ok_or("a stray reply")?;
        (self.under_way, self.silent_since) = (self.under_way - questions, Instant::now());
        self.node.inbox.set_under_way(self.under_way);
        self.late_since.take_if(|_| !calls.is_empty());
        let (mut calls, mut not_run) = (calls.into_iter(), Vec::new());
        for reply in replies {
            let errands = calls.next().unwrap_or_default();
            match reply {
                Value::ServerError(error) => match error.code() {
                    "NOSCRIPT" => not_run.extend(errands),
                    // A proxy may hide a Cluster.
                    "CROSSSLOT"
                        if errands
                            .iter()
                            .any(|it| group_of(it.key()) != group_of(errands[0].key())) =>
                    {
                        self.sharded = true;
                        not_run.extend(errands);
                    }
                    "MOVED" | "ASK" | "TRYAGAIN" if self.node.in_cluster => {
                        self.hub.doubt_routes();
                        if !errands.is_empty() {
                            self.hub.lobby.forward(Load { errands, due });
                        }
                    }
                    "MOVED" => return Err("it is in a Cluster, but refuses CLUSTER SLOTS".into()),
                    _ => return Err(error.into()),
                },
                _ if errands.is_empty() => {}
                Value::BulkString(reply) => script::complete(errands, &reply).ok_or(GARBLED)?,
                _ => return Err(GARBLED.into()),
            }
        }
        self.send(Load { errands: not_run, due }, By::Text);
        Ok(())
    }

    fn next_deadline(&self) -> Instant {
        let dues = self.flights.iter().filter(|it| !it.calls.is_empty()).map(|it| it.due);
        dues.chain(self.inbox_due).chain(self.given_up_at()).fold(self.next_probe, Instant::min)
    }

    fn given_up_at(&self) -> Option<Instant> {
        (!self.flights.is_empty()).then(|| self.silent_since + self.hub.setup.timeout)
    }

    /// No one waits past the timeout. A server is down if it is silent, or late with everything.
    fn keep_time(&mut self) -> Result<(), Failure> {
        let (now, hub) = (Instant::now(), self.hub);
        if self.given_up_at().is_some_and(|at| at <= now) {
            return Err(silence(hub.setup.timeout).into());
        }
        let mut overdue = 0;
        for flight in self.flights.iter_mut().filter(|flight| flight.due <= now) {
            overdue += std::mem::take(&mut flight.calls).len();
        }
        if self.inbox_due.take_if(|due| *due <= now).is_some() {
            overdue += self.node.inbox.take(now).count();
        }
        if overdue > 0 {
            if now >= *self.late_since.get_or_insert(now) + hub.setup.timeout {
                return Err(silence(hub.setup.timeout).into());
            }
            hub.note_failure(
                hub.setup.connector.describe(&self.node.address, silence(hub.setup.timeout)),
            );
        }
        if self.next_probe <= now {
            self.next_probe = now + PROBE_EVERY;
            let mut pipeline = Pipeline::new();
            pipeline.add_command(self.node.probe(hub));
            self.launch(pipeline, Flight { calls: Vec::new(), questions: 0, due: now });
        }
        Ok(())
    }
}
