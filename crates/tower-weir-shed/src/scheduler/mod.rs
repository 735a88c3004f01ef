//! Decides which requests start, wait or are refused, over all the routes of one shedder.
//!
//! Like the controllers that it drives, it does no I/O. Times are passed in, as seconds of Unix time.
//! After each call, the owner takes the [`Effects`] and carries them out.

mod backlog;
mod paths;
mod route;
mod routes;
mod status;

use std::task::Waker;

use slab::Slab;
use tower_weir_core::{EventKind, Priority, Reason};

use self::backlog::Backlog;
use self::route::Waiter;
pub(crate) use self::routes::RouteKey;
use self::routes::{RouteId, Routes};
use crate::controller::{Context, Ending, Peers, Request, Start};
use crate::limits::Limits;

/// A list that has emptied gives its memory back if it has room for more entries than this.
const SPARE_CAPACITY: usize = 1_024;
/// Windows also change as time passes, so a waiter asks again after this many seconds, or after a
/// quarter of its wait if that is longer.
const MIN_REVIEW_INTERVAL: f64 = 0.05;

pub(crate) type CallId = usize;

/// A request, from its arrival until its owner calls [`Scheduler::finish`].
#[derive(Debug)]
struct Call {
    route: RouteId,
    request: Request,
    stage: Stage,
    waker: Option<Waker>,
}

#[derive(Clone, Copy, Debug)]
enum Stage {
    /// In the route's queue, under this key.
    Waiting(u32),
    Running(Start),
    Refused(Reason),
}

/// What a request is to do.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Decision {
    /// Call the service, after yielding once if it says so.
    Start {
        should_yield: bool,
    },
    /// Call [`Scheduler::review`] when woken, or after this many seconds.
    Wait(f64),
    Refuse(Reason),
}

/// What must be done once the scheduler's lock is released, as it may run the user's code.
#[derive(Debug, Default)]
pub(crate) struct Effects {
    pub(crate) wakers: Vec<Waker>,
    pub(crate) events: Vec<EventKind>,
}

/// The answer to an arrival.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Arrival {
    pub(crate) call: CallId,
    pub(crate) decision: Decision,
    /// The hash of the request's route.
    pub(crate) route: u64,
    /// From now on the scheduler need see only one in this many requests of that route.
    pub(crate) one_in: u8,
}

#[derive(Debug, Default)]
pub(crate) struct Scheduler {
    pub(crate) effects: Effects,
    /// In shadow mode nobody waits, and a refusal is an estimate.
    pub(crate) is_shadow: bool,
    latest: f64,
    limits: Limits,
    routes: Routes,
    calls: Slab<Call>,
    running: usize,
    backlog: Backlog,
    /// The routes that have waiters, in the order in which they get slots under `max_limit`.
    backlogged: Vec<RouteId>,
    /// The routes that are shedding or recovering.
    steering: Vec<RouteId>,
}

impl Scheduler {
    /// Threads read the clock before they take the lock, so their times can come out of order.
    pub(crate) fn monotonic(&mut self, now: f64) -> f64 {
        self.latest = self.latest.max(now);
        self.latest
    }

    pub(crate) fn limits(&self) -> Limits {
        self.limits
    }

    pub(crate) fn set_limits(&mut self, now: f64, limits: Limits) {
        self.limits = limits;
        for route in self.backlogged.clone() {
            self.wake_waiters(route);
            self.dispatch(now, route);
        }
    }

    /// Takes a request, whose owner must then [`finish`](Self::finish) it whatever the decision.
    pub(crate) fn arrive(&mut self, key: &RouteKey<'_>, request: Request) -> Arrival {
        let now = request.arrived;
        let (id, hash) = self.routes.find(now, key);
        let context = self.advance(now, id);
        let call = self.calls.vacant_key();
        let route = &mut self.routes[id];
        route.calls += 1;
        route.controller.on_arrival(&request);
        let may_sample = self.limits.max_limit == usize::MAX && !route.should_yield();
        let one_in = if may_sample { route.controller.sample_one_in(&context) } else { 1 };

        let has_room = context.queued == 0 && route.controller.has_room(&context, 0);
        let stage = if self.limits.max_limit == 0 {
            Stage::Refused(Reason::AtCapacity)
        } else if self.is_shadow && route.controller.would_shed(&context) {
            Stage::Refused(Reason::Overloaded)
        } else if self.is_shadow || (has_room && !context.is_capped) {
            self.start(&context, id, &request)
        } else {
            self.enqueue(&context, id, call, &request)
        };
        self.calls.insert(Call { route: id, request, stage, waker: None });
        self.dispatch(now, id);
        Arrival { call, decision: self.decision(call, 0.0), route: hash, one_in }
    }

    /// Says what a request that had to wait is to do now. It has slept for `slept` seconds in all.
    pub(crate) fn review(&mut self, now: f64, call: CallId, slept: f64, waker: &Waker) -> Decision {
        let Call { route: id, request, stage: Stage::Waiting(_), .. } = self.calls[call] else {
            return self.decision(call, 0.0);
        };
        let context = self.advance(now, id);
        let controller = &mut self.routes[id].controller;
        // Counting the sleep as well ends the wait even if a test's clock stands still.
        let waited = slept.max(now - request.arrived);
        let (max_wait, reason) = controller.max_wait(&context, &request);
        if waited >= max_wait {
            controller.on_expiry(&context, &request);
            self.dequeue(call, Stage::Refused(reason));
        }
        self.dispatch(now, id);
        // Dropping a waker can run any code, so the old one leaves with those to wake.
        let old = self.calls[call].waker.replace(waker.clone());
        self.effects.wakers.extend(old.filter(|old| !old.will_wake(waker)));
        self.decision(call, (max_wait - waited).min(MIN_REVIEW_INTERVAL.max(waited / 4.0)))
    }

    /// Ends a request, which kept a thread busy for `busy` seconds.
    pub(crate) fn finish(&mut self, now: f64, call: CallId, ending: Ending, busy: f64) {
        let Call { route: id, request, stage, .. } = self.calls[call];
        let outranked = self.backlog.outranks(request.priority, request.tenant);
        let context = Context { outranked, ..self.advance(now, id) };
        let route = &mut self.routes[id];
        route.calls -= 1;
        match stage {
            Stage::Waiting(_) => {
                route.controller.on_waiter_left(&context, &request);
                self.dequeue(call, Stage::Refused(Reason::WaitedTooLong));
            }
            Stage::Running(start) => {
                route.controller.on_end(&context, &request, start, ending);
                route.record_busy(busy);
                route.running -= usize::from(request.stands_for);
                self.running -= 1;
            }
            Stage::Refused(_) => {}
        }
        self.calls.remove(call);
        if self.calls.is_empty() && self.calls.capacity() > SPARE_CAPACITY {
            self.calls = Slab::new();
        }
        if context.is_capped {
            self.share_freed_slot(now);
        }
        self.dispatch(now, id);
    }

    fn decision(&self, call: CallId, review_after: f64) -> Decision {
        let call = &self.calls[call];
        match call.stage {
            Stage::Waiting(_) => Decision::Wait(review_after),
            Stage::Running(_) => {
                Decision::Start { should_yield: self.routes[call.route].should_yield() }
            }
            Stage::Refused(reason) => Decision::Refuse(reason),
        }
    }

    /// What a route's controller needs to know of its surroundings.
    fn context(&self, now: f64, id: RouteId) -> Context {
        let steering = self.steering.iter().filter_map(|&id| self.routes.get(id));
        let route = &self.routes[id];
        Context {
            now,
            queued: route.queue.len(),
            oldest_wait: route.oldest_wait(now),
            min_window: self.limits.min_limit as f64,
            max_wait: self.limits.wait.map(|wait| wait.as_secs_f64()),
            is_capped: self.running >= self.limits.max_limit,
            is_shadow: self.is_shadow,
            outranked: None,
            peers: Peers::of(now, steering.map(|route| &route.controller)),
        }
    }

    fn advance(&mut self, now: f64, id: RouteId) -> Context {
        let context = self.context(now, id);
        self.routes[id].controller.advance(&context);
        context
    }

    fn start(&mut self, context: &Context, id: RouteId, request: &Request) -> Stage {
        let route = &mut self.routes[id];
        route.running += usize::from(request.stands_for);
        self.running += 1;
        Stage::Running(route.controller.on_start(context))
    }

    fn enqueue(
        &mut self,
        context: &Context,
        id: RouteId,
        call: CallId,
        request: &Request,
    ) -> Stage {
        if self.backlog.len() >= self.limits.queue {
            let Some(displaced) = self.displaceable(id, request) else {
                return Stage::Refused(Reason::QueueFull);
            };
            self.dequeue(displaced, Stage::Refused(Reason::QueueFull));
        }
        let route = &mut self.routes[id];
        if route.waiters.is_empty() {
            self.backlogged.push(id);
        }
        let place = route.waiters.insert(Waiter { call, arrived: request.arrived }) as u32;
        route.queue.push(place, request.priority, request.tenant, route.controller.order(context));
        self.backlog.add(request.priority, request.tenant);
        Stage::Waiting(place)
    }

    /// The waiter that should leave a full queue for this request, if any matters less. The
    /// route with the most waiters gives way, so that one overloaded route cannot take every place.
    fn displaceable(&mut self, id: RouteId, request: &Request) -> Option<CallId> {
        let longest = *self.backlogged.iter().max_by_key(|&&id| self.routes[id].queue.len())?;
        let own_len = self.routes[id].queue.len();
        let is_longer = self.routes[longest].queue.len() > own_len + 1;
        let route = &mut self.routes[longest];
        let place = if is_longer {
            let mut priorities = Priority::ALL.into_iter().filter(|&it| it <= request.priority);
            priorities.find_map(|priority| route.queue.oldest(priority))
        } else {
            route.queue.less_important(request.priority, request.tenant)
        };
        Some(route.waiters[place? as usize].call)
    }

    /// Moves a waiter on to its next stage, and wakes it.
    fn dequeue(&mut self, call: CallId, next: Stage) {
        let call = &mut self.calls[call];
        let Stage::Waiting(place) = std::mem::replace(&mut call.stage, next) else { return };
        let route = &mut self.routes[call.route];
        route.remove_waiter(place, matches!(next, Stage::Running(_)));
        if route.waiters.is_empty() {
            self.backlogged.retain(|&id| id != call.route);
        }
        self.backlog.remove(call.request.priority, call.request.tenant);
        self.effects.wakers.extend(call.waker.take());
    }

    /// Starts as many of a route's waiters as its window has room for.
    fn dispatch(&mut self, now: f64, id: RouteId) {
        self.announce(now, id);
        while self.start_next(now, id) {}
    }

    /// Returns whether a waiter left the queue.
    fn start_next(&mut self, now: f64, id: RouteId) -> bool {
        if self.routes[id].waiters.is_empty() {
            return false;
        }
        let context = self.context(now, id);
        let route = &self.routes[id];
        let Some(place) = route.queue.next(route.controller.order(&context)) else { return false };
        let call = route.waiters[place as usize].call;
        let request = self.calls[call].request;
        let rank = self.backlog.rank(request.priority, request.tenant);
        let stage = if now - request.arrived >= request.timeout {
            Stage::Refused(Reason::WaitedTooLong)
        } else if self.is_shadow
            || (!context.is_capped && route.controller.has_room(&context, rank))
        {
            self.start(&context, id, &request)
        } else {
            return false;
        };
        self.dequeue(call, stage);
        true
    }

    /// Under `max_limit` routes compete for slots. The highest priority wins, and equals take turns.
    fn share_freed_slot(&mut self, now: f64) {
        let mut candidates = self.backlogged.clone();
        candidates.sort_by_key(|&id| {
            let queue = &self.routes[id].queue;
            Priority::ALL.into_iter().rev().position(|priority| queue.oldest(priority).is_some())
        });
        if let Some(served) = candidates.into_iter().find(|&id| self.start_next(now, id)) {
            self.backlogged.sort_by_key(|&id| id == served);
        }
    }

    /// Has every waiter of a route work out again how long it may wait.
    fn wake_waiters(&mut self, id: RouteId) {
        for (_, waiter) in &self.routes[id].waiters {
            self.effects.wakers.extend(self.calls[waiter.call].waker.take());
        }
    }
}
