//! Where questions gather until a task sends them on.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tower_weir_rate::shared::{Batch, Errand, Question, Unasked};

/// Errands, and when those who wait for them must be told to do without.
pub(crate) struct Load {
    pub(crate) errands: Vec<Errand>,
    pub(crate) due: Instant,
}

pub(crate) struct Inbox {
    contents: Mutex<Contents>,
    /// Written under the lock, so that nothing is left in a closed inbox.
    open: AtomicBool,
    /// The questions that have been taken out and not answered.
    under_way: AtomicUsize,
    most: usize,
    bell: Notify,
}

#[derive(Default)]
struct Contents {
    batch: Batch,
    questions: usize,
    due: Option<Instant>,
    forwarded: Vec<Load>,
}

impl Inbox {
    /// An open inbox for `most` unanswered questions.
    pub(crate) fn new(most: usize) -> Self {
        let (contents, under_way, bell) = Default::default();
        Self { contents, open: true.into(), under_way, most, bell }
    }

    pub(crate) fn ask(&self, question: Question<'_>) -> Result<(), Unasked> {
        let mut contents = self.contents.lock();
        if !self.is_open() {
            return Err(Unasked::Down);
        }
        if contents.questions + self.under_way.load(Relaxed) >= self.most {
            return Err(Unasked::Full);
        }
        contents.batch.push(question);
        contents.questions += 1;
        if contents.questions == 1 {
            drop(contents);
            self.bell.notify_one();
        }
        Ok(())
    }

    /// Adds errands from another inbox, which keep their deadline.
    pub(crate) fn forward(&self, load: Load) {
        let mut contents = self.contents.lock();
        if self.is_open() {
            contents.forwarded.push(load);
            drop(contents);
            self.bell.notify_one();
        }
    }

    /// Waits until something has come since the last such wait.
    pub(crate) async fn rung(&self) {
        self.bell.notified().await;
    }

    /// Makes new questions `due` then, unless older ones are among them. Gives the first deadline.
    pub(crate) fn set_due(&self, due: Instant) -> Instant {
        let contents = &mut *self.contents.lock();
        if contents.questions > 0 {
            contents.due.get_or_insert(due);
        }
        contents.forwarded.iter().map(|load| load.due).chain(contents.due).fold(due, Instant::min)
    }

    /// Empties it. New questions are `due` then, unless they have a deadline.
    pub(crate) fn take(&self, due: Instant) -> impl Iterator<Item = Load> + use<> {
        let Contents { batch, questions, due: set, forwarded } = &mut *self.contents.lock();
        let due = set.take().unwrap_or(due);
        let new = (std::mem::take(questions) > 0).then(|| Load { errands: batch.take(), due });
        std::mem::take(forwarded).into_iter().chain(new)
    }

    pub(crate) fn set_under_way(&self, questions: usize) {
        self.under_way.store(questions, Relaxed);
    }

    pub(crate) fn is_open(&self) -> bool {
        self.open.load(Relaxed)
    }

    pub(crate) fn open(&self) {
        self.open.store(true, Relaxed);
    }

    /// Fails what it holds, and all that comes until it is opened.
    pub(crate) fn close(&self) {
        let mut contents = self.contents.lock();
        self.open.store(false, Relaxed);
        self.set_under_way(0);
        let _dropped_after_the_lock = std::mem::take(&mut *contents);
        drop(contents);
    }
}
