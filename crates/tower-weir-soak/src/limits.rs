//! The limits that the soak holds the gateways to.

/// Streams that may be open at once in each [`Pool`].
pub(crate) const STREAMS: usize = 4;

/// A concurrency limit on streams.
#[derive(Clone, Copy)]
pub(crate) enum Pool {
    /// Each gateway has slots of its own.
    Local,
    /// The gateways share the slots through Redis, and refuse while it is away.
    Shared,
}

impl Pool {
    pub(crate) fn path(self) -> &'static str {
        match self {
            Self::Local => "/ticks",
            Self::Shared => "/shared/ticks",
        }
    }
}

/// A rate limit on `/limited/{name}`. In `t` seconds both gateways together may admit
/// `bursts * burst + per_second * t`, and a burst more each time that Redis loses its data.
pub(crate) struct Limit {
    pub(crate) name: &'static str,
    pub(crate) settings: &'static str,
    pub(crate) sent_a_second: u32,
    pub(crate) burst: f64,
    pub(crate) bursts: f64,
    pub(crate) per_second: f64,
}

pub(crate) const BUCKET: Limit = Limit {
    name: "exact-bucket",
    settings: "rate = '4/s'\nshared = 'exact'\non_outage = 'refuse'",
    sent_a_second: 12,
    burst: 4.0,
    bursts: 1.0,
    per_second: 4.0,
};

/// The leased ones are just large and busy enough for tokens to be prefetched.
pub(crate) const LIMITS: [Limit; 6] = [
    BUCKET,
    Limit {
        name: "exact-sliding-window",
        settings: "rate = '4/s'\nalgorithm = 'sliding-window'\nshared = 'exact'\non_outage = 'refuse'",
        ..BUCKET
    },
    // A span can hold the end of one window and the start of the next.
    Limit {
        name: "leased-fixed-window",
        settings: "rate = '100/5s'\nalgorithm = 'fixed-window'\nshared = 'leased'\non_outage = 'refuse'",
        sent_a_second: 40,
        burst: 100.0,
        bursts: 2.0,
        per_second: 20.0,
    },
    // What was leased before a span can be spent within it.
    Limit {
        name: "leased-bucket",
        settings: "rate = '1/s'\nburst = 80\nshared = 'leased'\non_outage = 'refuse'",
        sent_a_second: 40,
        burst: 80.0,
        bursts: 1.1,
        per_second: 1.0,
    },
    // The gateways' own shares come on top of what Redis admits.
    Limit {
        name: "exact-bucket-local",
        settings: "rate = '4/s'\nshared = 'exact'",
        bursts: 2.0,
        per_second: 8.0,
        ..BUCKET
    },
    Limit {
        name: "unshared-bucket",
        settings: "rate = '4/s'",
        bursts: 2.0,
        per_second: 8.0,
        ..BUCKET
    },
];
