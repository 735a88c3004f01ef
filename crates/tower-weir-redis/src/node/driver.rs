//! The connection driver: pipelines calls down one connection, and hands out the replies.
//!
//! Nothing is sent twice unless the server has said that it did not run.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesOrdered;
use redis::aio::MultiplexedConnection;
use redis::{RedisResult, ServerError, Value};
use tokio::time::{Instant, sleep_until};

use super::{Node, is_redirect};
use crate::call::{Call, MAX_OPS, Work};
use crate::connector::{BoxError, timed_out};
use crate::discovery::redirect_target;
use crate::layout::hash_tag_of;
use crate::router::Router;

/// With this many pipelines unanswered, requests gather instead: a busy server gets fuller calls.
const MAX_PIPELINES: usize = 8;
/// Nodes that disagree about a slot would pass a call back and forth.
const MAX_REDIRECTS: u8 = 5;

pub(super) struct Driver<'a> {
    node: &'a Node,
    router: &'a Arc<Router>,
    connection: MultiplexedConnection,
    /// Oldest first, as are their replies.
    pipelines: VecDeque<Pipeline>,
    replies: FuturesOrdered<BoxFuture<'static, RedisResult<Vec<Value>>>>,
    /// The earliest deadline in the queue, if anything is there.
    queue_deadline: Option<Instant>,
    /// Since when a reply has been awaited.
    silent_since: Instant,
    /// Since when no reply has come in time.
    late_since: Option<Instant>,
    /// Whether the keys of a call must share a hash tag.
    is_sharded: bool,
}

/// Calls that were written together.
struct Pipeline {
    /// Emptied at the deadline, after which the replies are ignored.
    calls: Vec<Call>,
    requests: usize,
    deadline: Instant,
}

impl<'a> Driver<'a> {
    pub(super) fn new(
        node: &'a Node,
        router: &'a Arc<Router>,
        connection: MultiplexedConnection,
    ) -> Self {
        Self {
            node,
            router,
            connection,
            pipelines: VecDeque::new(),
            replies: FuturesOrdered::new(),
            queue_deadline: None,
            silent_since: Instant::now(),
            late_since: None,
            is_sharded: node.in_cluster,
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.pipelines.is_empty()
    }

    pub(super) async fn run(&mut self) -> Result<Infallible, BoxError> {
        let mut timer = pin!(sleep_until(Instant::now()));
        loop {
            if self.queue_deadline.take_if(|_| self.pipelines.len() < MAX_PIPELINES).is_some() {
                // Requests that are ready to run get into the same call. The runtime also polls
                // the socket, so nothing is written to a connection that is known to be closed.
                tokio::task::yield_now().await;
                self.send(self.node.queue.take());
            }
            // A timer that is too early is left to fire, which is cheaper than moving it.
            let deadline = self.next_deadline();
            if let Some(deadline) =
                deadline.filter(|&it| timer.is_elapsed() || it < timer.deadline())
            {
                timer.as_mut().reset(deadline);
            }
            tokio::select! {
                biased;
                Some(replies) = self.replies.next() => {
                    self.on_replies(replies?)?;
                    // The callers that this woke may ask again at once. Sending for them before the
                    // next reply is read gives Redis work for the meantime.
                    if !self.is_idle() {
                        self.queue_deadline.get_or_insert(self.silent_since + self.router.config.timeout);
                    }
                }
                () = &mut timer, if deadline.is_some() => self.on_timer()?,
                deadline = self.node.queue.arrival() => self.queue_deadline = Some(deadline),
            }
        }
    }

    fn send(&mut self, calls: Vec<Call>) {
        let is_sharded = self.is_sharded;
        let class = |key| is_sharded.then(|| hash_tag_of(key));
        let mut pipeline = Vec::new();
        let mut ops = 0;
        for call in calls.into_iter().flat_map(|call| call.split(class)) {
            ops += call.ops();
            pipeline.push(call);
            if ops >= MAX_OPS {
                self.write(std::mem::take(&mut pipeline));
                ops = 0;
            }
        }
        self.write(pipeline);
    }

    fn write(&mut self, calls: Vec<Call>) {
        let Some(deadline) = calls.iter().map(|call| call.options.deadline).min() else { return };
        let mut commands = redis::Pipeline::with_capacity(calls.len());
        for call in &calls {
            if call.options.asking {
                commands.cmd("ASKING");
            }
            commands.add_command(call.command(&self.router.config.layout));
            if !call.batches().is_empty() {
                self.router.is_in_use.store(true, Relaxed);
            }
        }
        if self.is_idle() {
            self.silent_since = Instant::now();
        }
        let requests = calls.iter().map(Call::requests).sum();
        tracing::trace!(server = %self.node.address, calls = calls.len(), requests, "sending");
        self.pipelines.push_back(Pipeline { calls, requests, deadline });
        self.count_in_flight();
        let mut connection = self.connection.clone();
        self.replies.push_back(Box::pin(async move {
            connection.send_packed_commands(&commands, 0, commands.len()).await
        }));
    }

    fn count_in_flight(&self) {
        self.node.queue.set_in_flight(self.pipelines.iter().map(|it| it.requests).sum());
    }

    fn on_replies(&mut self, replies: Vec<Value>) -> Result<(), BoxError> {
        let Pipeline { calls, .. } = self.pipelines.pop_front().ok_or("a stray reply")?;
        self.count_in_flight();
        self.silent_since = Instant::now();
        if !calls.is_empty() {
            self.late_since = None;
        }
        let mut replies = replies.into_iter();
        let mut resend = Vec::new();
        let mut outcome = Ok(());
        for call in calls {
            // The reply to `ASKING` is skipped.
            let handled = match replies.nth(call.options.asking.into()).ok_or("a missing reply")? {
                Value::ServerError(error) => self.on_error(call, error, &mut resend),
                reply => call.complete(reply).ok_or_else(|| "its reply is not the script's".into()),
            };
            outcome = outcome.and(handled);
        }
        match outcome {
            Ok(()) => self.send(resend),
            Err(_) => resend.into_iter().for_each(Call::not_run),
        }
        outcome
    }

    /// Handles a call that the server did not run. An error means that the server is down.
    fn on_error(
        &mut self,
        mut call: Call,
        error: ServerError,
        resend: &mut Vec<Call>,
    ) -> Result<(), BoxError> {
        let hash_tag = call.hash_tag();
        let spans_slots = call.batches().iter().any(|it| hash_tag_of(it.key()) != hash_tag);
        match error.code() {
            "NOSCRIPT" if !call.options.with_source => {
                call.options.with_source = true;
                resend.push(call);
            }
            // A proxy may hide a Cluster.
            "CROSSSLOT" if spans_slots => {
                self.is_sharded = true;
                resend.push(call);
            }
            // While a slot migrates, each of its keys may be on either node.
            "ASK" | "TRYAGAIN" if call.batches().len() > 1 => resend.extend(call.split(|key| key)),
            code if is_redirect(code) && self.node.in_cluster => self.redirect(call, &error),
            "MOVED" => {
                call.not_run();
                return Err("it is in a Cluster, but refuses CLUSTER SLOTS".into());
            }
            // The fault may be that one script's, so a probe says whether the server is down.
            code if matches!(call.work, Work::Script(..)) => {
                tracing::debug!(server = %self.node.address, code, "Redis refused a script");
                call.not_run();
                let deadline = Instant::now() + self.router.config.timeout;
                resend.push(Call::new(Work::Probe(hash_tag), deadline));
            }
            _ => {
                call.not_run();
                return Err(error.into());
            }
        }
        Ok(())
    }

    /// Follows `MOVED`, which holds for the whole slot, or `ASK`, which holds for this call alone.
    fn redirect(&self, mut call: Call, error: &ServerError) {
        tracing::debug!(server = %self.node.address, %error, "following a redirect");
        call.options.asking = error.code() == "ASK";
        call.options.redirects += 1;
        if !call.options.asking {
            self.router.refresh();
        }
        let target = error.details().and_then(|it| redirect_target(it, &self.node.address));
        match target.filter(|_| call.options.redirects <= MAX_REDIRECTS) {
            Some(target) => self.router.node_at(&target, true, call.hash_tag()).queue.push(call),
            None => {
                let cause = format!("{}: cannot follow {error}", self.node.address);
                self.router.note_failure(cause);
                call.not_run();
            }
        }
    }

    fn next_deadline(&self) -> Option<Instant> {
        let awaited = self.pipelines.iter().filter(|it| !it.calls.is_empty());
        awaited.map(|it| it.deadline).chain(self.queue_deadline).chain(self.silence_ends()).min()
    }

    fn silence_ends(&self) -> Option<Instant> {
        (!self.is_idle()).then(|| self.silent_since + self.router.config.timeout)
    }

    /// No one waits past the timeout. A server is down if it is silent, or late with everything.
    fn on_timer(&mut self) -> Result<(), BoxError> {
        let now = Instant::now();
        let config = &self.router.config;
        if self.silence_ends().is_some_and(|end| end <= now) {
            return Err(timed_out(config.timeout));
        }
        let mut any_overdue = false;
        for pipeline in self.pipelines.iter_mut().filter(|it| it.deadline <= now) {
            any_overdue |= !std::mem::take(&mut pipeline.calls).is_empty();
        }
        if self.queue_deadline.take_if(|deadline| *deadline <= now).is_some() {
            for call in self.node.queue.take() {
                any_overdue = true;
                call.not_run();
            }
        }
        if any_overdue {
            let error = timed_out(config.timeout);
            if now >= *self.late_since.get_or_insert(now) + config.timeout {
                return Err(error);
            }
            self.router.note_failure(config.connector.describe(&self.node.address, error));
        }
        Ok(())
    }
}
