//! Idle connections, kept by the thread that used them.

use std::time::Duration;

use parking_lot::Mutex;
use thread_local::ThreadLocal;
use tower_weir_core::{Clock, Nanos, nanos};

use crate::stream::Stream;
use crate::upstream::affinity::Owner;
use crate::upstream::endpoint::MAX_IDLE;

/// A request that cannot be sent twice must not cross with the upstream closing an idle
/// connection. No common server does that this soon.
const SURELY_OPEN_FOR: Duration = Duration::from_millis(900);

pub(crate) struct Connection {
    pub(super) stream: Stream,
    pub(in crate::upstream) is_reused: bool,
    pub(in crate::upstream) owner: Owner,
    idle_since: Nanos,
}

impl Connection {
    pub(in crate::upstream) fn new(stream: Stream) -> Box<Self> {
        Box::new(Self { stream, is_reused: false, owner: Owner::Pool, idle_since: 0 })
    }

    /// Anything to read between responses is a close, or bytes that answer no request. Asking the
    /// kernel costs a system call, which a request that can be sent again is spared.
    pub(in crate::upstream) fn is_open(&mut self, can_resend: bool) -> bool {
        self.stream.is_silent() && (can_resend || self.stream.has_nothing_to_read())
    }
}

#[derive(Default)]
pub(in crate::upstream) struct Pool {
    #[expect(clippy::vec_box, reason = "a connection moves in and out for every request")]
    idle: ThreadLocal<Mutex<Vec<Box<Connection>>>>,
    clock: Clock,
}

impl Pool {
    /// Last in, first out, so that spare connections age and close.
    pub(in crate::upstream) fn take(&self, can_resend: bool) -> Option<Box<Connection>> {
        let mut idle = self.idle.get()?.lock();
        while let Some(mut connection) = idle.pop() {
            if !can_resend && self.has_idled(&connection, SURELY_OPEN_FOR) {
                return None;
            }
            if connection.is_open(can_resend) {
                return Some(connection);
            }
        }
        None
    }

    pub(in crate::upstream) fn put(&self, mut connection: Box<Connection>) {
        connection.idle_since = self.clock.now();
        self.idle.get_or_default().lock().push(connection);
    }

    pub(in crate::upstream) fn clear(&self) {
        self.idle.iter().for_each(|idle| idle.lock().clear());
    }

    pub(in crate::upstream) fn sweep(&self) {
        for idle in &self.idle {
            idle.lock().retain_mut(|it| !self.has_idled(it, MAX_IDLE) && it.is_open(true));
        }
    }

    fn has_idled(&self, connection: &Connection, span: Duration) -> bool {
        self.clock.now().saturating_sub(connection.idle_since) > nanos(span)
    }
}
