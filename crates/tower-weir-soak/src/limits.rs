//! The limits that the soak holds the gateways to.

/// Every limit's rate, a second.
pub(crate) const RATE: u32 = 4;
/// Streams that one gateway lets be open at once.
pub(crate) const STREAMS: usize = 4;

/// A rate limit on `/limited/{name}`. In `t` seconds both gateways together may admit
/// `RATE * (bursts + rates * t)`, and a burst more each time that Redis loses its data.
pub(crate) struct Limit {
    pub(crate) name: &'static str,
    pub(crate) settings: &'static str,
    pub(crate) bursts: u32,
    pub(crate) rates: u32,
}

pub(crate) const LIMITS: [Limit; 6] = [
    Limit {
        name: "exact-bucket",
        settings: "shared = 'exact'\non_outage = 'refuse'",
        bursts: 1,
        rates: 1,
    },
    Limit {
        name: "exact-sliding-window",
        settings: "shared = 'exact'\non_outage = 'refuse'\nalgorithm = 'sliding-window'",
        bursts: 1,
        rates: 1,
    },
    // A span can hold the end of one window and the start of the next.
    Limit {
        name: "leased-fixed-window",
        settings: "shared = 'leased'\non_outage = 'refuse'\nalgorithm = 'fixed-window'",
        bursts: 2,
        rates: 1,
    },
    // What was leased before a span can be spent within it.
    Limit {
        name: "leased-bucket",
        settings: "shared = 'leased'\non_outage = 'refuse'",
        bursts: 2,
        rates: 1,
    },
    // The gateways' own shares come on top of what Redis admits.
    Limit { name: "exact-bucket-local", settings: "shared = 'exact'", bursts: 2, rates: 2 },
    Limit { name: "unshared-bucket", settings: "", bursts: 2, rates: 2 },
];
