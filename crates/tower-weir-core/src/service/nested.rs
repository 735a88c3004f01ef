//! Recognising an inner layer's refusal in an error of unknown type.
//!
//! With `.errors()`, a rate limit's refusal reaches the breaker outside it as an error, which must
//! not count as a failure. The breaker cannot downcast it: the error type is generic, may have been
//! wrapped on the way, and need not be `'static`. So a refusal that is returned as an error carries a
//! token, and its thread keeps a weak reference to the last one. If a poll has made a token that is
//! still alive when the poll fails, the refusal is inside that error. If some service handled the
//! refusal, the token was dropped with it.

use std::cell::{Cell, RefCell};
use std::sync::{Arc, Weak};

use crate::Refusal;

thread_local! {
    /// How many refusals this thread has returned as errors.
    static MARKED: Cell<u64> = const { Cell::new(0) };
    static LAST_TOKEN: RefCell<Weak<()>> = const { RefCell::new(Weak::new()) };
}

/// Marks a refusal that is about to be returned as an error.
pub(super) fn mark(refusal: &mut Refusal) {
    MARKED.set(MARKED.get() + 1);
    LAST_TOKEN.set(Arc::downgrade(refusal.token.insert(Arc::new(()))));
}

/// Notices the refusals that are marked on this thread from now on.
pub(super) struct RefusalWatch(u64);

impl RefusalWatch {
    #[inline]
    pub(super) fn start() -> Self {
        Self(MARKED.get())
    }

    /// Whether there has been one, and the last still exists.
    pub(super) fn has_live_refusal(&self) -> bool {
        MARKED.get() != self.0 && LAST_TOKEN.with_borrow(|token| token.strong_count() > 0)
    }
}
