//! The keys from `rate` to `cold_factor`, which a rule, a plan and each `also` have.

use std::time::Duration;

use tower_weir_config::{Algorithm, LimitTable, UtcOffset};
use tower_weir_core::BuildError;
use tower_weir_rate::{Limit, Limits};

const DEFAULT_MAX_BURST: Duration = Duration::from_secs(1);
const DEFAULT_WARM_UP: Duration = Duration::from_secs(5);

/// What a table takes from the one that it is in, unless it gives its own.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Inherited {
    pub(crate) algorithm: Option<Algorithm>,
    /// Only months inherit it.
    pub(crate) utc_offset: Option<UtcOffset>,
}

impl Inherited {
    pub(crate) fn overridden_by(self, table: &LimitTable) -> Self {
        Self {
            algorithm: table.algorithm.or(self.algorithm),
            utc_offset: table.utc_offset.or(self.utc_offset),
        }
    }
}

pub(crate) fn limits(table: &LimitTable, outer: Inherited) -> Result<Vec<Limit>, BuildError> {
    let fail = |key, problem: &str| Err(BuildError::new(key, problem));
    if table.rate.len() > 1 && table.burst.is_some() {
        return fail(
            "burst",
            "it is for one rate; give the others in `also = [{ rate = \"..\" }]`",
        );
    }
    if table.nodelay && table.delay.is_some() {
        return fail("nodelay", "give only one of `delay` and `nodelay`");
    }
    let rates = table.rate.iter().filter(|rate| !rate.0.trim().eq_ignore_ascii_case("unlimited"));
    let parsed: Result<Vec<Limit>, _> = rates.map(|rate| rate.0.parse()).collect();
    let parsed = parsed.map_err(|problem| BuildError::new("rate", problem.to_string()))?;

    // In a list such as `["10/s", "1000/month"]`, the offset is the month's, and the algorithm and
    // its settings are the other rate's. A setting that fits no rate in the list is a mistake.
    let Inherited { algorithm, utc_offset } = outer.overridden_by(table);
    let algorithm = algorithm.unwrap_or(Algorithm::TokenBucket);
    let months = parsed.iter().filter(|limit| is_month(limit)).count();
    let is_mixed = 0 < months && months < parsed.len();
    let mut limits = Vec::new();
    for limit in parsed {
        let (limit, offset) = match is_month(&limit) {
            true if is_mixed => (limit, utc_offset),
            true if table.algorithm.is_some_and(|given| given != Algorithm::FixedWindow) => {
                let problem = "a month is always a fixed window; for another, write it as 30days";
                return fail("algorithm", problem);
            }
            true => (with_settings(limit, table, Algorithm::FixedWindow)?, utc_offset),
            false => {
                let limit =
                    with_settings(with_algorithm(limit, table, algorithm), table, algorithm)?;
                let takes_offset = !is_mixed || algorithm == Algorithm::FixedWindow;
                (limit, table.utc_offset.filter(|_| takes_offset))
            }
        };
        limits.push(offset.map_or(limit, |offset| limit.utc_offset_minutes(offset.0)));
    }
    Limits::from(limits.clone()).check().map_err(|error| match error.setting() {
        "utc_offset_minutes" => BuildError::new("utc_offset", error.problem()),
        "delay" if table.nodelay => BuildError::new("nodelay", error.problem()),
        "limits" => BuildError::new("rate", error.problem()),
        _ => error,
    })?;
    Ok(limits)
}

fn is_month(limit: &Limit) -> bool {
    matches!(limit.algorithm(), tower_weir_rate::Algorithm::CalendarMonth { .. })
}

fn with_algorithm(limit: Limit, table: &LimitTable, algorithm: Algorithm) -> Limit {
    let rate = limit.rate();
    match algorithm {
        Algorithm::TokenBucket => Limit::token_bucket(rate),
        Algorithm::FixedWindow => Limit::fixed_window(rate),
        Algorithm::SlidingWindow => Limit::sliding_window(rate),
        Algorithm::LeakyBucket => Limit::leaky_bucket(rate),
        Algorithm::SmoothBursty => {
            Limit::smooth_bursty(rate, table.max_burst.map_or(DEFAULT_MAX_BURST, |time| time.0))
        }
        Algorithm::SmoothWarmUp => {
            Limit::smooth_warm_up(rate, table.warm_up.map_or(DEFAULT_WARM_UP, |time| time.0))
        }
    }
}

fn with_settings(
    limit: Limit,
    table: &LimitTable,
    algorithm: Algorithm,
) -> Result<Limit, BuildError> {
    for (key, given, owner) in [
        ("max_burst", table.max_burst, Algorithm::SmoothBursty),
        ("warm_up", table.warm_up, Algorithm::SmoothWarmUp),
    ] {
        if given.is_some() && algorithm != owner {
            let problem = format!("a {} limit has no such setting", limit.algorithm().name());
            return Err(BuildError::new(key, problem));
        }
    }
    let limit = given!(
        limit,
        burst: table.burst,
        delay: table.delay,
        slices: table.slices,
        cold_factor: table.cold_factor,
    );
    Ok(if table.nodelay { limit.nodelay() } else { limit })
}
