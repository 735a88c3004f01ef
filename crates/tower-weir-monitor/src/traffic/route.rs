//! A watched route: its history, its upstreams, and whether it is failing.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::{Meter, Responses};
use crate::alert::HYSTERESIS;
use crate::event_log::{EventLog, Severity};
use crate::history::{History, RECENT_SECONDS, Recent, Tally};
use crate::truncated;

/// A route is failing if more than this share of its recent requests failed.
const FAILING_SHARE: f64 = 0.5;
/// It takes this many failures, recent or in a row, to say so.
const MIN_FAILURES: u64 = 5;
/// Failures further apart than this are not in a row.
const MAX_GAP: Duration = Duration::from_secs(60);

/// The routes of one source, by name.
#[derive(Default)]
pub(crate) struct Routes(BTreeMap<Arc<str>, Route>);

impl Routes {
    /// Watches these meters and no others. Those that were watched before keep their history.
    pub(crate) fn set(&mut self, meters: Vec<Arc<Meter>>) {
        let watched = self.0.values_mut().flat_map(|route| route.meters.drain(..));
        let mut old: HashMap<_, _> = watched.map(|it| (Arc::as_ptr(&it.meter), it)).collect();
        for meter in meters {
            let route = self.0.entry(meter.route().clone()).or_default();
            let kept = old.remove(&Arc::as_ptr(&meter));
            route.meters.push(kept.unwrap_or_else(|| WatchedMeter::new(meter)));
        }
        self.0.retain(|_, route| !route.meters.is_empty());
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Arc<str>, &Route)> {
        self.0.iter()
    }

    pub(crate) fn tick(&mut self, elapsed: Duration, event_log: &EventLog) {
        self.0.iter_mut().for_each(|(name, route)| route.tick(name, elapsed, event_log));
    }
}

#[derive(Default)]
pub(crate) struct Route {
    /// One for each upstream, and one for the answers that came from none.
    pub(crate) meters: Vec<WatchedMeter>,
    /// It starts at the route's first request.
    pub(crate) history: History<{ Responses::SERIES.len() }>,
    pub(crate) recent: Recent<Responses>,
    pub(crate) failing: Option<Failing>,
    failures_in_a_row: u64,
    since_failure: Duration,
}

/// A meter, and what it counted lately.
pub(crate) struct WatchedMeter {
    pub(crate) meter: Arc<Meter>,
    pub(crate) recent: Recent<Responses>,
    /// As of the last tick.
    total: Responses,
}

pub(crate) struct Failing {
    pub(crate) since: SystemTime,
    pub(crate) summary: String,
}

impl WatchedMeter {
    fn new(meter: Arc<Meter>) -> Self {
        Self { meter, recent: Recent::default(), total: Responses::default() }
    }

    /// What has been counted since the last call.
    fn read(&mut self, elapsed: Duration) -> Responses {
        let Some(total) = self.meter.total_if_fresh() else {
            let mut nothing = Responses::default();
            nothing.elapsed = elapsed;
            return nothing;
        };
        let before = std::mem::replace(&mut self.total, total);
        self.total.since(&before, elapsed)
    }
}

impl Route {
    pub(crate) fn is_used(&self) -> bool {
        self.meters.iter().any(|watched| watched.meter.is_used())
    }

    fn tick(&mut self, name: &Arc<str>, elapsed: Duration, event_log: &EventLog) {
        if !self.is_used() {
            return;
        }
        let mut all = Responses::default();
        for watched in &mut self.meters {
            let responses = watched.read(elapsed);
            all.merge(&responses);
            watched.recent.push(responses);
        }
        all.elapsed = elapsed;
        self.since_failure =
            if all.failed() > 0 { Duration::ZERO } else { self.since_failure + elapsed };
        self.failures_in_a_row += all.failed();
        if all.admitted() > all.failed() || self.since_failure > MAX_GAP {
            self.failures_in_a_row = 0;
        }
        self.history.push(all.point());
        self.recent.push(all);
        self.update_failing(name, event_log);
    }

    /// A quiet route never has enough recent requests for a share, so failures in a row count too.
    fn update_failing(&mut self, name: &Arc<str>, event_log: &EventLog) {
        let recent = self.recent.last(RECENT_SECONDS);
        let failed = recent.failed();
        let admitted = recent.admitted();
        let share = failed as f64 / admitted.max(1) as f64;
        let by_share = match self.failing {
            Some(_) => share > FAILING_SHARE * HYSTERESIS,
            None => share > FAILING_SHARE && failed >= MIN_FAILURES,
        };
        if !by_share && self.failures_in_a_row < MIN_FAILURES {
            if self.failing.take().is_some() {
                event_log.note(name, "the route is no longer failing".into(), Severity::Info);
            }
            return;
        }
        let Some(status) = recent.usual_failure() else { return };
        let extent = if by_share && failed >= MIN_FAILURES {
            format!("{failed} of {admitted} requests failed within {RECENT_SECONDS} s")
        } else {
            "its requests keep failing".into()
        };
        let summary =
            truncated(format_args!("{extent}, with {status}{}", self.failing_upstreams()));
        if self.failing.is_none() {
            let text = format!("the route is failing: {summary}");
            event_log.note_about("failing", name, text, Severity::Error);
        }
        let since = self.failing.as_ref().map_or_else(SystemTime::now, |failing| failing.since);
        self.failing = Some(Failing { since, summary });
    }

    /// Such as ` (upstream http://a, http://b)`, or nothing if no upstream has failed lately.
    fn failing_upstreams(&self) -> String {
        let failed =
            self.meters.iter().filter(|it| it.recent.last(RECENT_SECONDS).failed_tries > 0);
        let names = Vec::from_iter(failed.filter_map(|it| it.meter.upstream().map(|name| &**name)));
        if names.is_empty() { String::new() } else { format!(" (upstream {})", names.join(", ")) }
    }
}

#[cfg(test)]
mod tests {
    use super::super::meter::Ending;
    use super::*;

    /// Whether a route is failing after each second, given as its successes, failures and refusals.
    fn verdicts(seconds: impl IntoIterator<Item = [usize; 3]>) -> Vec<bool> {
        let (meter, mut routes) = (Meter::new("shop".into(), None), Routes::default());
        routes.set(vec![meter.clone()]);
        let verdict = |counts: [usize; 3]| {
            for (count, (status, is_refusal)) in
                counts.into_iter().zip([(200, false), (502, false), (503, true)])
            {
                (0..count)
                    .for_each(|_| meter.record(Ending { status, is_refusal }, Duration::ZERO));
            }
            routes.tick(Duration::from_secs(1), &EventLog::default());
            routes.0["shop"].failing.is_some()
        };
        seconds.into_iter().map(verdict).collect()
    }

    #[test]
    fn most_requests_must_fail_and_refusals_are_not_failures() {
        assert!(!verdicts([[60, 40, 1_000]; 30]).contains(&true));
        assert!(!verdicts([[0, 4, 0]]).contains(&true));
        let seconds = [[[45, 55, 0]; 10], [[55, 45, 0]; 10], [[100, 0, 0]; 10]].concat();
        let verdicts = verdicts(seconds);
        assert!(!verdicts[..20].contains(&false) && !verdicts[22..].contains(&true));
    }

    #[test]
    fn a_quiet_route_that_always_fails_is_failing_until_it_falls_silent() {
        let one_in_half_a_minute =
            |second: usize| [0, usize::from(second.is_multiple_of(30) && second <= 300), 0];
        let verdicts = verdicts((0..400).map(one_in_half_a_minute));
        assert!(!verdicts[..120].contains(&true) && !verdicts[120..=360].contains(&false));
        assert!(!verdicts[361]);
    }
}
