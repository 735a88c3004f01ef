//! The decision on each request, and what a handle can change.

use std::sync::Arc;
use std::time::Duration;

use http::response;
use tower_weir_concurrency::Caller;
use tower_weir_concurrency::gate::{Entry, Gate, Slot, refusal};
use tower_weir_core::key::Key;
use tower_weir_core::{
    Admission, BuildError, Gauges, Guard, Outcome, Permit, Priority, Reason, Reporter,
};

use crate::controller::Range;
use crate::governor::{Bounds, Governor, Ticket};
use crate::measure::Ending;

/// The slots of a [`LoadShedLayer`](crate::LoadShedLayer). Its handle has these methods.
#[derive(Debug)]
pub struct LoadShedGuard {
    pub(crate) gate: Arc<Gate<Governor>>,
    pub(crate) bounds: Bounds,
    pub(crate) tenant: Option<Key>,
    pub(crate) reporter: Arc<Reporter>,
}

impl LoadShedGuard {
    /// Changes the least and the greatest limit.
    pub fn set_limits(&self, min_limit: usize, max_limit: usize) -> Result<(), BuildError> {
        self.change_bounds(|bounds| bounds.range = Range { least: min_limit, greatest: max_limit })
    }

    /// Changes how many requests may wait. Those already waiting keep their places.
    pub fn set_queue(&self, queue: usize) -> Result<(), BuildError> {
        self.change_bounds(|bounds| bounds.queue = queue)
    }

    /// Changes the longest wait.
    pub fn set_wait(&self, wait: Duration) -> Result<(), BuildError> {
        self.change_bounds(|bounds| bounds.wait = wait)
    }

    pub(crate) fn change_bounds(&self, change: impl FnOnce(&mut Bounds)) -> Result<(), BuildError> {
        self.gate.regulate(|governor, _| governor.change_bounds(change))
    }

    /// Deals with a request that found no free slot.
    #[inline(never)]
    pub(crate) fn overflow(&self, caller: impl FnOnce() -> Caller) -> Entry<Governor> {
        if !self.reporter.is_shadow() {
            return self.gate.queue(caller);
        }
        let limit = if self.gate.regulate(Governor::would_shed) { 0 } else { u32::MAX };
        let slot = self.gate.enter_within(limit);
        slot.map_or_else(|| Entry::Refused(refusal(Reason::Overloaded)), Entry::Admitted)
    }
}

impl Guard for LoadShedGuard {
    type Permit = LoadShedPermit;

    fn activate(&self) {
        self.change_bounds(|old| *old = self.bounds).expect("the builder checked them");
    }

    #[inline]
    fn admit(
        &self,
        request: &tower_weir_core::RequestHead<'_>,
        priority: Priority,
    ) -> Admission<LoadShedPermit> {
        match self.gate.try_enter() {
            Some(slot) => Admission::Admit(slot.into()),
            None => self
                .overflow(|| Caller::of(request, priority, self.tenant.as_ref()))
                .into_admission(),
        }
    }

    fn gauges(&self) -> Gauges {
        self.gate.regulate(Governor::gauges)
    }
}

/// A held slot. [`finish`](Self::finish) it; if it is only dropped, its caller is taken to have left.
#[derive(Debug, Default)]
#[must_use = "the slot is free again as soon as this is dropped"]
pub struct LoadShedPermit(Option<Slot<Governor>>);

impl LoadShedPermit {
    /// Frees the slot, and tells the shedder how the work went.
    #[inline]
    pub fn finish(mut self, outcome: Outcome) {
        self.on_outcome(outcome);
    }

    /// Subtracting the time before each poll and adding it after leaves the time spent inside.
    #[inline]
    fn time_poll(&mut self, apply: fn(u32, u32) -> u32) {
        if let Some(slot @ Slot { ticket: Some(_), .. }) = &mut self.0 {
            let micros = (slot.now().unwrap_or(0) / 1_000) as u32;
            slot.ticket.iter_mut().for_each(|ticket| ticket.busy = apply(ticket.busy, micros));
        }
    }

    #[inline]
    fn ticket(&self) -> Option<&Ticket> {
        self.0.as_ref()?.ticket.as_ref()
    }
}

impl From<Slot<Governor>> for LoadShedPermit {
    #[inline]
    fn from(slot: Slot<Governor>) -> Self {
        Self(Some(slot))
    }
}

impl Permit for LoadShedPermit {
    #[inline]
    fn needs_outcome(&self) -> bool {
        self.ticket().is_some()
    }

    #[inline]
    fn should_yield(&self) -> bool {
        self.ticket().is_some_and(|ticket| ticket.yields)
    }

    #[inline]
    fn before_poll(&mut self) {
        self.time_poll(u32::wrapping_sub);
    }

    #[inline]
    fn after_poll(&mut self) {
        self.time_poll(u32::wrapping_add);
    }

    // Letting go here keeps streams from looking like overload.
    #[inline]
    fn on_head(&mut self, _: &mut response::Parts, _: Outcome) -> bool {
        false
    }

    #[inline]
    fn on_outcome(&mut self, outcome: Outcome) {
        if let Some(Slot { ticket: Some(ticket), .. }) = &mut self.0 {
            ticket.ending = match outcome {
                Outcome::Success => Ending::Answered,
                Outcome::Failure => Ending::Failed,
                Outcome::Neither => Ending::Refused,
            };
        }
    }
}
