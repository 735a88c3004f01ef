//! Work that can wait until requests are no longer held back.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

type Chore = Box<dyn FnOnce()>;

#[derive(Default)]
struct Postponed {
    announcements: Vec<Chore>,
    rest: Vec<Chore>,
}

thread_local! {
    /// `Some` while this thread is inside [`postponing_chores`].
    static POSTPONED: RefCell<Option<Postponed>> = const { RefCell::new(None) };
}

/// Runs `urgent`, and only then what it has left for later: announcing changes of state to the log
/// and to listeners, and converting keys to new limits. Nested calls leave those to the outermost.
pub fn postponing_chores<T>(urgent: impl FnOnce() -> T) -> T {
    if is_postponing() {
        return urgent();
    }
    POSTPONED.set(Some(Postponed::default()));
    let mut result = catch_unwind(AssertUnwindSafe(urgent));
    let Postponed { announcements, rest } = POSTPONED.take().unwrap_or_default();
    for chore in announcements.into_iter().chain(rest) {
        result = catch_unwind(AssertUnwindSafe(chore)).and(result);
    }
    result.unwrap_or_else(|panic| resume_unwind(panic))
}

/// Does `chore` now, unless this thread is [`postponing_chores`].
pub fn do_chore(chore: impl FnOnce() + 'static) {
    do_or_add(chore, |postponed| &mut postponed.rest);
}

/// The same, but ahead of other chores, during which a request could announce something newer.
pub(crate) fn announce(chore: impl FnOnce() + 'static) {
    do_or_add(chore, |postponed| &mut postponed.announcements);
}

fn do_or_add(chore: impl FnOnce() + 'static, list: fn(&mut Postponed) -> &mut Vec<Chore>) {
    if is_postponing() {
        POSTPONED.with_borrow_mut(|all| list(all.get_or_insert_default()).push(Box::new(chore)));
    } else {
        chore();
    }
}

/// A thread that is ending may have lost its list.
fn is_postponing() -> bool {
    POSTPONED.try_with(|chores| chores.borrow().is_some()).unwrap_or(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chores_follow_the_outermost_urgent_work_whatever_panics() {
        let (sender, done) = std::sync::mpsc::channel();
        let chore = |name| {
            let sender = sender.clone();
            do_chore(move || sender.send(name).unwrap());
        };
        let urgent = || {
            postponing_chores(|| chore("inner"));
            do_chore(|| panic!("on purpose"));
            chore("outer");
            let listener = sender.clone();
            announce(move || listener.send("news").unwrap());
            sender.send("urgent").unwrap();
            panic!("on purpose");
        };
        assert!(catch_unwind(|| postponing_chores(urgent)).is_err());
        chore("after");
        assert!(done.try_iter().eq(["urgent", "news", "inner", "outer", "after"]));
    }
}
