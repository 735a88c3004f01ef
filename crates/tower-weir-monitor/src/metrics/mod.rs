//! The metrics, listed once for both outputs: Prometheus text and the `metrics` facade.

mod facade;
mod text;

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use metrics::Label;
use tower_weir_core::{AnyHandle, BreakerState, Latencies, Reason, Stats};

pub(crate) use self::facade::Facade;
pub(crate) use self::text::text;
use crate::Meter;
use crate::rule::{Rule, State, is_enforced};

/// Which rules and routes a snapshot has.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scope {
    All,
    /// Those whose numbers may have changed lately.
    Active,
}

/// A snapshot of every metric.
#[derive(Default)]
pub(crate) struct Metrics {
    pub(crate) rules: Vec<RuleMetrics>,
    pub(crate) meters: Vec<Arc<Meter>>,
    pub(crate) needs_restart: bool,
    pub(crate) reloads_failed: BTreeMap<Arc<str>, bool>,
    pub(crate) alerts_lost: u64,
}

pub(crate) struct RuleMetrics {
    labels: [Label; 2],
    handle: AnyHandle,
    stats: Stats,
}

impl RuleMetrics {
    fn state(&self) -> State {
        State::of(self.handle.reporter().kind(), &self.stats.now)
    }

    pub(crate) fn of(rule: &Rule) -> Self {
        Self {
            labels: [Label::new("rule", rule.name.clone()), Label::new("kind", rule.kind())],
            handle: rule.handle.clone(),
            stats: rule.stats.clone(),
        }
    }
}

#[derive(Clone, Copy)]
enum Type {
    Counter,
    Gauge,
    Histogram,
}

#[derive(Clone, Copy)]
enum Value {
    Counter(u64),
    Gauge(f64),
    /// A histogram's `_bucket` or `_count`.
    Observations(u64),
}

/// Takes each family of metrics, followed by its samples.
trait Sink {
    fn family(&mut self, name: &'static str, kind: Type, help: &'static str);
    fn sample(&mut self, name: &'static str, labels: &[Label], extra: Option<Label>, value: Value);
}

/// A name, its help, and how to read it from a rule.
type Metric<T> = (&'static str, &'static str, fn(&RuleMetrics) -> T);

const COUNTERS: [Metric<u64>; 3] = [
    ("weir_admitted_total", "Requests let through.", |it| it.stats.admitted),
    ("weir_would_refuse_total", "Requests let through only by shadow mode.", |it| {
        it.stats.would_refuse
    }),
    ("weir_delayed_total", "Requests that had to wait.", |it| it.stats.delayed),
];

/// These are written only for rules that have a key.
const KEY_COUNTERS: [Metric<u64>; 2] = [
    ("weir_missing_key_total", "Requests that lacked the rule's key.", |it| it.stats.missing_key),
    ("weir_unlisted_proxy_total", "Forwarded requests from a proxy that is not listed.", |it| {
        it.stats.unlisted_proxy
    }),
];

const GAUGES: [Metric<Option<f64>>; 9] = [
    ("weir_in_flight", "Requests that hold a slot.", |it| gauge(it.stats.now.in_flight)),
    ("weir_queued", "Requests that are waiting.", |it| gauge(it.stats.now.queued)),
    ("weir_limit", "The limit: requests in flight, or units a second.", |it| it.stats.now.limit),
    ("weir_keys", "Keys in memory.", |it| gauge(it.stats.now.keys)),
    ("weir_open_breakers", "Breakers open or half-open.", |it| gauge(it.stats.now.open_breakers)),
    ("weir_shedding", "1 while the service is overloaded.", |it| gauge(it.state().is_shedding())),
    ("weir_baseline_seconds", "The shedder's estimate of latency without queueing.", |it| {
        it.stats.now.baseline.map(|baseline| baseline.as_secs_f64())
    }),
    ("weir_store_up", "1 while Redis can be reached.", |it| gauge(it.stats.now.store_up)),
    ("weir_enforced", "0 while the rule is off or in shadow mode.", |it| {
        gauge(Some(is_enforced(&it.handle)))
    }),
];

fn gauge(value: Option<impl Into<u64>>) -> Option<f64> {
    value.map(|value| value.into() as f64)
}

/// The names of a histogram's three series.
macro_rules! histogram {
    ($name:literal) => {
        [concat!($name, "_bucket"), concat!($name, "_sum"), concat!($name, "_count")]
    };
}

impl Metrics {
    /// Brings the rules' numbers from the last tick up to this moment.
    pub(crate) fn refresh(&mut self) {
        self.rules.iter_mut().for_each(|rule| rule.stats = rule.handle.stats());
    }

    fn write(&self, sink: &mut impl Sink) {
        for (name, help, read) in COUNTERS {
            sink.family(name, Type::Counter, help);
            for rule in &self.rules {
                sink.sample(name, &rule.labels, None, Value::Counter(read(rule)));
            }
        }
        for (name, help, read) in KEY_COUNTERS {
            sink.family(name, Type::Counter, help);
            for rule in self.rules.iter().filter(|it| it.stats.now.keys.is_some() || read(it) > 0) {
                sink.sample(name, &rule.labels, None, Value::Counter(read(rule)));
            }
        }
        self.write_refusals(sink);
        for (name, help, read) in GAUGES {
            sink.family(name, Type::Gauge, help);
            for (rule, value) in self.rules.iter().filter_map(|rule| Some((rule, read(rule)?))) {
                sink.sample(name, &rule.labels, None, Value::Gauge(value));
            }
        }
        self.write_breaker_states(sink);
        let help = "Time from admission to the response head.";
        sink.family("weir_latency_seconds", Type::Histogram, help);
        for RuleMetrics { labels, stats, .. } in &self.rules {
            write_histogram(sink, histogram!("weir_latency_seconds"), labels, &stats.latencies);
        }
        sink.family("weir_wait_seconds", Type::Histogram, "Time spent waiting for a decision.");
        for rule in self.rules.iter().filter(|rule| rule.stats.waits.count() > 0) {
            write_histogram(sink, histogram!("weir_wait_seconds"), &rule.labels, &rule.stats.waits);
        }
        self.write_traffic(sink);

        let name = "weir_reload_failed";
        sink.family(name, Type::Gauge, "1 while the last change to the file is refused.");
        for (source, &failed) in &self.reloads_failed {
            let source = Label::new("source", source.clone());
            sink.sample(name, &[source], None, Value::Gauge(failed.into()));
        }
        let name = "weir_restart_needed";
        sink.family(name, Type::Gauge, "1 while a changed setting waits for a restart.");
        sink.sample(name, &[], None, Value::Gauge(self.needs_restart.into()));
        let name = "weir_alerts_lost_total";
        sink.family(name, Type::Counter, "Alerts that could not be delivered.");
        sink.sample(name, &[], None, Value::Counter(self.alerts_lost));
    }

    /// Zeros are written too, because PromQL's `increase` misses the first value of a new series.
    fn write_refusals(&self, sink: &mut impl Sink) {
        let name = "weir_refused_total";
        sink.family(name, Type::Counter, "Requests refused.");
        for rule in &self.rules {
            for &reason in Reason::ALL {
                let count = Value::Counter(rule.stats.refused_for(reason));
                sink.sample(name, &rule.labels, Some(Label::new("reason", reason.as_str())), count);
            }
        }
    }

    fn write_breaker_states(&self, sink: &mut impl Sink) {
        let name = "weir_breaker_state";
        sink.family(name, Type::Gauge, "1 for the state of the rule's worst breaker.");
        for rule in &self.rules {
            let State::Breakers { worst, .. } = rule.state() else { continue };
            for state in [BreakerState::Closed, BreakerState::HalfOpen, BreakerState::Open] {
                let holds = Value::Gauge((worst == Some(state.as_str())).into());
                sink.sample(name, &rule.labels, Some(Label::new("state", state.as_str())), holds);
            }
        }
    }

    fn write_traffic(&self, sink: &mut impl Sink) {
        let mut by_status = Vec::new();
        let name = "weir_failed_tries_total";
        sink.family(name, Type::Counter, "Tries that an upstream failed, retried or not.");
        for meter in &self.meters {
            let total = meter.total();
            let route = Label::new("route", meter.route().clone());
            let upstream = Label::new("upstream", meter.upstream().cloned().unwrap_or_default());
            for (status, latencies) in total.by_status() {
                let status = Label::new("status", status.to_string());
                by_status.push(([route.clone(), upstream.clone(), status], latencies));
            }
            if meter.upstream().is_some() {
                sink.sample(name, &[route, upstream], None, Value::Counter(total.failed_tries));
            }
        }
        let name = "weir_requests_total";
        sink.family(name, Type::Counter, "Requests, by the status that the client got.");
        for (labels, latencies) in &by_status {
            sink.sample(name, labels, None, Value::Counter(latencies.count()));
        }
        let help = "Time from a request's arrival to its response head.";
        sink.family("weir_request_duration_seconds", Type::Histogram, help);
        for (labels, latencies) in &by_status {
            write_histogram(sink, histogram!("weir_request_duration_seconds"), labels, latencies);
        }
    }
}

fn write_histogram(
    sink: &mut impl Sink,
    [bucket, sum, count]: [&'static str; 3],
    labels: &[Label],
    latencies: &Latencies,
) {
    static BOUNDS: LazyLock<Vec<String>> = LazyLock::new(|| {
        let bounds = Latencies::BOUNDS.iter().map(|bound| bound.as_secs_f64().to_string());
        bounds.chain(["+Inf".into()]).collect()
    });
    let mut so_far = 0;
    for (bound, in_bucket) in BOUNDS.iter().zip(latencies.counts) {
        so_far += in_bucket;
        let bound = Label::new("le", bound.as_str());
        sink.sample(bucket, labels, Some(bound), Value::Observations(so_far));
    }
    sink.sample(sum, labels, None, Value::Gauge(latencies.total.as_secs_f64()));
    sink.sample(count, labels, None, Value::Observations(so_far));
}
