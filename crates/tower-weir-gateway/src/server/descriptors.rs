//! The process's limit on open files, which bounds its connections.

/// For listeners, logs, watchers, runtimes and Redis.
const SPARE: u64 = 64;

/// What the process may open, after raising its soft limit as far as the hard one allows.
#[derive(Clone, Copy, Debug)]
pub(super) struct Descriptors(u64);

impl Descriptors {
    pub(super) fn raise() -> Self {
        // Where the limit cannot be read, running out is survived like any other time.
        Self(rlimit::increase_nofile_limit(u64::MAX).unwrap_or(u64::MAX))
    }

    /// Leaves a quarter for upstreams, as most of a crowd of connections is idle.
    pub(super) fn default_max_connections(self) -> usize {
        (self.0.saturating_sub(SPARE) / 4 * 3).clamp(8, 65_536) as usize
    }

    /// Warns unless there is a client's and an upstream's connection for each of these requests.
    pub(super) fn expect_in_flight(self, requests: usize) {
        let (limit, needed) = (self.0, (requests as u64).saturating_mul(2).saturating_add(SPARE));
        if limit < needed {
            tracing::warn!(
                "the limit of {limit} open files is too low: {requests} requests in flight need \
                 {needed} file descriptors; raise it with `ulimit -n` or systemd's `LimitNOFILE`"
            );
        }
    }
}
