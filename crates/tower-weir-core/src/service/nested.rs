//! Recognising an inner layer's refusal in an error of unknown type.
//!
//! With `.errors()`, a rate limit's refusal reaches the breaker outside it as an error, which must
//! not count as a failure. The breaker cannot downcast it: the error type is generic, may have been
//! wrapped on the way, and need not be `'static`. So a refusal that is returned as an error carries a
//! token, and the layer that is polling keeps a weak reference to it. If the token is still alive
//! when the poll fails, the refusal is inside that error. If some service handled the refusal, the
//! token was dropped with it.

use std::cell::Cell;
use std::sync::{Arc, Weak};

use crate::Refusal;

tokio::task_local! {
    /// The token of the last refusal returned during the enclosing layer's current poll.
    static LAST_REFUSAL: Cell<Weak<()>>;
}

/// Marks a refusal that is about to be returned as an error, if an outer layer is polling.
pub(super) fn mark(refusal: &mut Refusal) {
    _ = LAST_REFUSAL.try_with(|last| last.set(Arc::downgrade(refusal.token.insert(Arc::new(())))));
}

/// Runs `poll`, and says whether an inner layer returned a refusal during it that still exists.
pub(super) fn detect_refusal<T>(poll: impl FnOnce() -> T) -> (T, bool) {
    let (output, token) =
        LAST_REFUSAL.sync_scope(Cell::default(), || (poll(), LAST_REFUSAL.with(Cell::take)));
    let refused = token.strong_count() > 0;
    if refused {
        // The error goes on to the next layer out.
        _ = LAST_REFUSAL.try_with(|outer| outer.set(token));
    }
    (output, refused)
}
