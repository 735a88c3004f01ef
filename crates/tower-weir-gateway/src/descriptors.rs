//! The process's limit on open files, which bounds its connections.

use tokio::sync::Notify;

/// Notified when the process runs out of descriptors, so that pools close their idle connections.
/// It is a static because the limit is the process's, however many gateways that runs.
pub(crate) static EXHAUSTED: Notify = Notify::const_new();

/// Set aside for listeners, logs, watchers, runtimes and Redis.
const SPARE: u64 = 64;

/// What the process may open, after raising its soft limit as far as the hard one allows.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Descriptors(u64);

impl Descriptors {
    pub(crate) fn raise() -> Self {
        // If the limit cannot be read, assume none. Running out is handled when it happens.
        Self(rlimit::increase_nofile_limit(u64::MAX).unwrap_or(u64::MAX))
    }

    /// Leaves a quarter for upstreams, as most clients' connections are idle at any time.
    pub(crate) fn default_max_connections(self) -> usize {
        (self.0.saturating_sub(SPARE) / 4 * 3).clamp(8, 65_536) as usize
    }

    /// Warns unless there is a client's and an upstream's connection for each of these requests.
    pub(crate) fn expect_in_flight(self, requests: usize) {
        let Self(limit) = self;
        let needed = (requests as u64).saturating_mul(2).saturating_add(SPARE);
        if limit < needed {
            tracing::warn!(
                "the limit of {limit} open files is too low: {requests} requests in flight need \
                 {needed} file descriptors; raise it with `ulimit -n` or systemd's `LimitNOFILE`"
            );
        }
    }
}
