//! What a gate does under its lock.

use std::sync::Arc;

use tower_weir_core::{Nanos, Reason};

use super::count::Count;
use super::line::{Line, Wakers};
use super::{Entry, Gate, Load, Regulator, Rules, Waiter, refusal};
use crate::Caller;

/// An unused line with more seats than this gives its memory back.
const SEATS_KEPT: usize = 1024;

pub(super) struct State<R: Regulator> {
    regulator: R,
    /// Made when someone first waits, so that a gate for each key stays small.
    line: Option<Box<Line<R::Ticket>>>,
}

impl<R: Regulator> State<R> {
    pub(super) fn new(regulator: R) -> Self {
        Self { regulator, line: None }
    }

    pub(super) fn line(&mut self) -> &mut Line<R::Ticket> {
        self.line.get_or_insert_with(|| Box::new(Line::new()))
    }
}

pub(super) struct Locked<'a, R: Regulator> {
    pub(super) state: &'a mut State<R>,
    pub(super) now: Nanos,
    pub(super) wakers: Wakers,
    count: &'a Count,
}

impl<'a, R: Regulator> Locked<'a, R> {
    pub(super) fn new(state: &'a mut State<R>, count: &'a Count, now: Nanos) -> Self {
        Self { state, now, wakers: Wakers::new(), count }
    }

    pub(super) fn finish(self) -> Wakers {
        self.count.set_queued(self.load().queued > 0);
        self.state.line.take_if(|line| line.seats.is_empty() && line.seats.capacity() > SEATS_KEPT);
        self.wakers
    }

    pub(super) fn regulator(&mut self) -> &mut R {
        &mut self.state.regulator
    }

    pub(super) fn load(&self) -> Load {
        let line = self.state.line.as_deref();
        let (queued, backlog) = line.map_or((0, 0), |line| (line.queued(), line.backlog()));
        Load { now: self.now, in_flight: self.count.held() as usize, queued, backlog }
    }

    pub(super) fn admitted(&mut self, queued: Option<Nanos>) -> Option<R::Ticket> {
        let load = self.load();
        self.regulator().admitted(load, queued)
    }

    /// Gives free slots to waiters, refuses those who are out of time, and returns the rules.
    pub(super) fn serve(&mut self) -> Rules {
        loop {
            let load = self.load();
            let rules = self.regulator().rules(load);
            let Some(line) = &mut self.state.line else { return rules };
            line.expire(self.now, &rules, &mut self.wakers);
            let Some(seat) = line.next(self.now, &rules, &mut self.wakers) else { return rules };
            if !self.count.take_for_waiter(rules.limit) {
                return rules;
            }
            let queued = line.age(seat, self.now);
            let ticket = self.admitted(Some(queued));
            self.state.line().admit(seat, ticket, &mut self.wakers);
        }
    }

    pub(super) fn join(&mut self, gate: &Arc<Gate<R>>, caller: Caller) -> Entry<R> {
        // From here on, every release takes the lock and serves the queue.
        self.count.set_queued(true);
        let rules = self.serve();
        if self.load().queued == 0 && self.count.take_for_waiter(rules.limit) {
            return Entry::Admitted(gate.slot(self.admitted(None)));
        }
        if rules.queue == 0 {
            return Entry::Refused(refusal(Reason::AtCapacity));
        }
        match self.state.line().join(caller, self.now, &rules, &mut self.wakers) {
            Ok(seat) => Entry::Queued(Waiter::new(gate.clone(), seat)),
            Err(reason) => Entry::Refused(refusal(reason)),
        }
    }
}
