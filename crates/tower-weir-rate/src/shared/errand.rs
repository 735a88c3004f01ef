//! Questions for a store, gathered by key, and their answers.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;
use tokio::sync::oneshot;
use tower_weir_core::Nanos;

use super::pending::Reply;
use super::terms::Terms;
use super::{Count, Shape};

/// An errand takes no more questions than this, so that none holds the store up for long.
const MOST_QUESTIONS: usize = 4_096;

/// One thing to do to a key, on all of its limits.
///
/// A key has a line, which ends at the last turn given out or else at the present. Every step acts
/// as of that end. `at` is the store's Unix time of a charge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum Step {
    /// Up to `count` times, charges `cost` as of its turn, while that is within `longest_wait`.
    Take { cost: u64, count: u64, longest_wait: Nanos },
    /// Takes as many of `units` as may go now. `asked` is for the asker's own use.
    Lease { units: u64, asked: Nanos },
    /// Counts `cost`, whether or not it fits.
    Charge { cost: u64 },
    /// Takes back `cost`.
    Refund { cost: u64, at: Nanos },
    /// Takes back the `cost` of a turn that went unused. A bucket keeps as much of it as drains
    /// between `at` and the line's end, as later turns were given out on top of it.
    Leave { cost: u64, at: Nanos },
    /// Forgets what the key has used.
    Reset,
    /// Changes nothing.
    Peek,
}

/// How a [`Step::Take`] or a [`Step::Lease`] went.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    /// How many may go now.
    pub at_once: u64,
    /// How long each of the next must wait.
    pub delayed: Vec<Nanos>,
    /// How long the rest, if any, would have had to wait.
    pub refused_for: Nanos,
}

/// What became of an [`Errand`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Answer {
    /// The store's Unix time.
    pub now: Nanos,
    /// One for each step that takes.
    pub verdicts: Vec<Verdict>,
    /// The time until the key's line ends.
    pub line: Nanos,
    /// One for each shape, after the last step.
    pub counts: Vec<Count>,
}

/// One step for one key, on its way into a [`Batch`].
pub struct Question<'a> {
    pub(super) terms: &'a Arc<Terms>,
    pub(super) key: u64,
    pub(super) step: Step,
    /// There is one for each take and each peek.
    pub(super) caller: Option<oneshot::Sender<Reply>>,
}

impl Question<'_> {
    /// The digest of the rule, the plan and the key's value.
    pub fn key(&self) -> u64 {
        self.key
    }

    /// Whether someone waits for the answer.
    pub fn is_awaited(&self) -> bool {
        self.caller.is_some()
    }
}

/// The steps for one key, to run in order and atomically. Dropping it says that the store failed.
pub struct Errand {
    pub(super) terms: Arc<Terms>,
    pub(super) key: u64,
    pub(super) steps: SmallVec<[Step; 1]>,
    pub(super) callers: SmallVec<[oneshot::Sender<Reply>; 1]>,
    questions: usize,
}

impl Errand {
    /// The name of the shared limit.
    pub fn rule(&self) -> &str {
        &self.terms.rule
    }

    /// The digest of the rule, the plan and the key's value.
    pub fn key(&self) -> u64 {
        self.key
    }

    /// The key's limits, no two alike.
    pub fn shapes(&self) -> &[Shape] {
        &self.terms.shapes
    }

    /// What to do.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// How many questions went into it.
    pub fn questions(&self) -> usize {
        self.questions
    }

    /// Tells those who asked. This may ask the store more, so hold no lock of the store's.
    pub fn complete(self, answer: &Answer) {
        if let Some(owner) = self.terms.owner.upgrade() {
            owner.complete(self, answer);
        }
    }

    /// Takes out what was asked by callers who have left. Says whether any step remains.
    fn drop_leavers(&mut self) -> bool {
        if !self.callers.iter().any(oneshot::Sender::is_closed) {
            return true;
        }
        let (mut callers, staying) =
            (std::mem::take(&mut self.callers).into_iter(), &mut self.callers);
        self.steps.retain(|step| {
            let mut one = 1;
            let count = match step {
                Step::Take { count, .. } => count,
                Step::Peek => &mut one,
                _ => return true,
            };
            let before = staying.len();
            staying.extend(callers.by_ref().take(*count as usize).filter(|it| !it.is_closed()));
            *count = (staying.len() - before) as u64;
            *count > 0
        });
        !self.steps.is_empty()
    }

    fn add(&mut self, Question { step, caller, .. }: Question<'_>) {
        self.questions += 1;
        self.callers.extend(caller);
        match (self.steps.last_mut(), step) {
            (
                Some(Step::Take { cost, count, longest_wait }),
                Step::Take { cost: same_cost, count: more, longest_wait: same_wait },
            ) if (*cost, *longest_wait) == (same_cost, same_wait) => *count += more,
            (Some(Step::Charge { cost }), Step::Charge { cost: more }) => {
                *cost = cost.saturating_add(more);
            }
            _ => self.steps.push(step),
        }
    }
}

/// Questions that wait to be sent together. Those for one key become one errand.
#[derive(Debug, Default)]
pub struct Batch {
    errands: Vec<Errand>,
    /// The position of each key's last errand.
    positions: HashMap<u64, usize, foldhash::fast::RandomState>,
}

impl Batch {
    /// Adds a question.
    pub fn push(&mut self, question: Question<'_>) {
        let end = self.errands.len();
        let position = self.positions.entry(question.key).or_insert(end);
        let has_room = |errand: &Errand| {
            Arc::ptr_eq(&errand.terms, question.terms) && errand.questions < MOST_QUESTIONS
        };
        if !self.errands.get(*position).is_some_and(has_room) {
            *position = end;
            let (terms, (steps, callers)) = (question.terms.clone(), Default::default());
            self.errands.push(Errand { terms, key: question.key, steps, callers, questions: 0 });
        }
        self.errands[*position].add(question);
    }

    /// Empties it. A key may have more than one errand.
    pub fn take(&mut self) -> Vec<Errand> {
        // Clearing takes as long as the map is large, so it must not stay large after one rush.
        self.positions.clear();
        self.positions.shrink_to(4 * self.errands.len());
        // A request that another rule has refused must not take a turn from those behind it.
        self.errands.retain_mut(Errand::drop_leavers);
        std::mem::take(&mut self.errands)
    }
}

impl fmt::Debug for Question<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Question").field(&self.terms.rule).field(&self.step).finish()
    }
}

impl fmt::Debug for Errand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Errand").field(&self.terms.rule).field(&self.steps).finish()
    }
}
