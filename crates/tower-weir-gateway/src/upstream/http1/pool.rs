//! Idle connections, kept by the thread that used them.

use std::net::SocketAddr;
use std::time::Duration;

use parking_lot::Mutex;
use thread_local::ThreadLocal;
use tower_weir_core::{Clock, Nanos, nanos};

use crate::stream::Stream;
use crate::upstream::dial::Dialer;

const LONGEST_IDLE: Duration = Duration::from_secs(30);

/// A request that cannot be sent twice must not cross with the upstream closing an idle
/// connection. No common server does that this soon.
const SURELY_OPEN_FOR: Duration = Duration::from_millis(900);

pub(crate) struct Connection {
    pub(super) stream: Stream,
    pub(super) is_reused: bool,
    pub(in crate::upstream) address: SocketAddr,
    idle_since: Nanos,
}

impl Connection {
    pub(in crate::upstream) fn new(stream: Stream, address: SocketAddr) -> Box<Self> {
        Box::new(Self { stream, address, is_reused: false, idle_since: 0 })
    }
}

#[derive(Default)]
pub(in crate::upstream) struct Pool {
    #[expect(clippy::vec_box, reason = "a connection moves in and out for every request")]
    idle: ThreadLocal<Mutex<Vec<Box<Connection>>>>,
    clock: Clock,
}

impl Pool {
    /// The connection that was used last, so that spare ones age and close.
    pub(in crate::upstream) fn take(&self, can_resend: bool) -> Option<Box<Connection>> {
        let mut idle = self.idle.get()?.lock();
        while let Some(mut connection) = idle.pop() {
            if !can_resend && self.has_idled(&connection, SURELY_OPEN_FOR) {
                return None;
            }
            // Anything to read between responses is a close, or bytes that answer no request.
            if connection.stream.is_silent()
                && (can_resend || connection.stream.has_nothing_to_read())
            {
                return Some(connection);
            }
        }
        None
    }

    pub(in crate::upstream) fn put(&self, mut connection: Box<Connection>) {
        connection.is_reused = true;
        connection.idle_since = self.clock.now();
        self.idle.get_or_default().lock().push(connection);
    }

    pub(in crate::upstream) fn clear(&self) {
        self.idle.iter().for_each(|idle| idle.lock().clear());
    }

    pub(in crate::upstream) fn sweep(&self, dialer: &Dialer) {
        for idle in &self.idle {
            idle.lock().retain_mut(|connection| {
                dialer.is_current(connection.address)
                    && !self.has_idled(connection, LONGEST_IDLE)
                    && connection.stream.is_silent()
            });
        }
    }

    fn has_idled(&self, connection: &Connection, span: Duration) -> bool {
        self.clock.now().saturating_sub(connection.idle_since) > nanos(span)
    }
}
