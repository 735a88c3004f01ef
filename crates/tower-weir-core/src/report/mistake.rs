//! Mistakes in a layer's set-up that only its traffic reveals. Each is logged once, with its fix.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use super::Reporter;

/// A few such requests can be anonymous callers or a forged header. This many, or one followed by a
/// refusal, are worth a warning.
const REQUESTS_BEFORE_WARNING: u32 = 10;

#[derive(Clone, Copy)]
pub(crate) enum Mistake {
    MissingKey,
    UnlistedProxy,
    UnreadRequest,
    UnreadResponse,
}

impl Mistake {
    const ALL: [Self; 4] =
        [Self::MissingKey, Self::UnlistedProxy, Self::UnreadRequest, Self::UnreadResponse];

    fn advice(self) -> &'static str {
        match self {
            Self::MissingKey => {
                "no request has had this layer's key, so all callers share one allowance. If \
                 another layer inserts the key, that layer must see requests first: on an axum \
                 router the last `.layer(..)` is the outermost, so write \
                 `.layer(limit).layer(auth)`. To tell anonymous callers apart, add \
                 `.or(key::client_ip())`, or `| client-ip` in a policy file"
            }
            Self::UnlistedProxy => {
                "requests have a forwarding header, but their peer is not a listed proxy, so all of \
                 its clients count as one. If the peer is your load balancer, list it with \
                 `key::client_ip().behind([..])`, or `trusted_proxies` in a policy file"
            }
            Self::UnreadRequest => {
                "this layer has a key or a closure that reads requests, but under `.errors()` it \
                 sees an empty one, so all requests look the same. For an HTTP service, use \
                 `.http_errors()`"
            }
            Self::UnreadResponse => {
                "under `.errors()` this layer cannot read HTTP responses, so a 500 counts as a \
                 success. Use `.http_errors()` for `http` types, `ClientLayer` for reqwest, or \
                 `.errors().classify(..)`"
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Mistakes {
    /// How many requests have shown each mistake, up to the number at which it is logged.
    seen: [AtomicU32; Mistake::ALL.len()],
    /// Whether any request has had its key, which shows that the key can be found.
    key_was_found: AtomicBool,
}

impl Reporter {
    /// Notes whether a request had the layer's key.
    #[inline]
    pub(crate) fn record_key(&self, found: bool) {
        if !found {
            self.counters.local().missing_key.add(1);
            self.suspect(Mistake::MissingKey, 1);
        } else if !self.mistakes.key_was_found.load(Relaxed) {
            self.mistakes.key_was_found.store(true, Relaxed);
        }
    }

    /// Notes whether a request came through a proxy that is not listed.
    ///
    /// Looking for forwarding headers costs as much as the rest of a rate limit. So until one has
    /// been found, only a thread's first requests and a sample of the later ones are checked.
    #[inline]
    pub(crate) fn check_for_unlisted_proxy(&self, is_forwarded: impl FnOnce() -> bool) {
        const CHECK_FIRST: u64 = 1_000;
        const CHECK_ONE_IN: u64 = 61;
        let local = self.counters.local();
        local.direct.add(1);
        let number = local.direct.get();
        let is_due = number <= CHECK_FIRST || number.is_multiple_of(CHECK_ONE_IN);
        if (is_due || local.unlisted_proxy.get() > 0) && is_forwarded() {
            local.unlisted_proxy.add(1);
            self.suspect(Mistake::UnlistedProxy, 1);
        }
    }

    /// Logs a mistake that is certain, unless it has been logged.
    pub(crate) fn warn_of(&self, mistake: Mistake) {
        self.suspect(mistake, REQUESTS_BEFORE_WARNING);
    }

    /// Logs what is only suspected so far, since it may be why a request was just refused.
    pub(super) fn warn_of_suspected(&self) {
        for mistake in Mistake::ALL {
            if self.mistakes.seen[mistake as usize].load(Relaxed) > 0 {
                self.warn_of(mistake);
            }
        }
    }

    #[cold]
    fn suspect(&self, mistake: Mistake, requests: u32) {
        if matches!(mistake, Mistake::MissingKey) && self.mistakes.key_was_found.load(Relaxed) {
            return;
        }
        let add = |seen| (seen < REQUESTS_BEFORE_WARNING).then_some(seen + requests);
        let before = self.mistakes.seen[mistake as usize].fetch_update(Relaxed, Relaxed, add);
        if before.is_ok_and(|before| before + requests >= REQUESTS_BEFORE_WARNING) {
            tracing::warn!(target: "tower_weir", layer = self.name(), "{}", mistake.advice());
        }
    }
}
