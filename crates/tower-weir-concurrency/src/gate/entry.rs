//! A gate's answer, in the forms that a layer and a limiter pass on.

use std::time::Duration;

use tower_weir_core::{Admission, Guard, Handle, Reason, Refusal};

use super::{Regulator, Slot, Waiter};

/// A gate's answer to a request.
#[expect(missing_debug_implementations, reason = "it is matched as soon as it is made")]
pub enum Entry<R: Regulator> {
    /// A slot was free.
    Admitted(Slot<R>),
    /// The request has a place in the queue.
    Queued(Waiter<R>),
    /// It has neither.
    Refused(Refusal),
}

impl<R: Regulator> Entry<R> {
    /// The answer as a guard gives it.
    pub fn into_admission<P: From<Slot<R>> + 'static>(self) -> Admission<P> {
        match self {
            Self::Admitted(slot) => Admission::Admit(slot.into()),
            Self::Queued(waiter) => {
                Admission::Wait(Box::pin(async { waiter.wait().await.map(P::from) }))
            }
            Self::Refused(refusal) => Admission::Refuse(refusal.into()),
        }
    }
}

/// A gate's refusal. Nobody knows when a slot will be free, so it names the least `Retry-After`.
pub fn refusal(reason: Reason) -> Refusal {
    Refusal::new(reason, Duration::from_secs(1))
}

/// Waits for a slot outside tower, minding the layer's switches and counts.
pub async fn acquire<G: Guard<Permit: From<Slot<R>> + Default>, R: Regulator>(
    handle: &Handle<G>,
    enter: impl FnOnce() -> Entry<R>,
) -> Result<G::Permit, Refusal> {
    if !handle.reporter().is_enabled() {
        return Ok(G::Permit::default());
    }
    let answer = match enter() {
        Entry::Admitted(slot) => Ok(slot),
        Entry::Queued(waiter) => waiter.wait().await,
        Entry::Refused(refusal) => Err(refusal),
    };
    conclude(handle, answer)
}

fn conclude<G: Guard<Permit: From<Slot<R>> + Default>, R: Regulator>(
    handle: &Handle<G>,
    answer: Result<Slot<R>, Refusal>,
) -> Result<G::Permit, Refusal> {
    let concluded = handle.finish_wait(answer.map(Into::into).map_err(Into::into));
    concluded.map(Option::unwrap_or_default).map_err(|denial| denial.refusal.clone())
}
