//! The `metrics` facade, which leads to whatever exporter the app has installed.

use std::collections::{HashMap, HashSet};

use metrics::{Key, Label};

use super::{Metrics, Scope, Sink, Type, Value};

/// Runs `$body` with `$recorder`, `$key` and `$metadata` from each version of the facade.
///
/// Each version has its own global recorder, and an app's exporter is built for only one of them.
macro_rules! with_each_recorder {
    ($key:ident, |$recorder:ident, $metadata:ident| $body:expr) => {{
        {
            let $metadata = &metrics::Metadata::new("tower_weir", metrics::Level::INFO, None);
            metrics::with_recorder(|$recorder| $body);
        }
        use metrics_0_24 as old;
        let labels =
            $key.labels().map(|it| old::Label::new(it.key().to_owned(), it.value().to_owned()));
        let $key = &old::Key::from_parts($key.name().to_owned(), Vec::from_iter(labels));
        let $metadata = &old::Metadata::new("tower_weir", old::Level::INFO, None);
        old::with_recorder(|$recorder| $body);
    }};
}

/// Idle series are published again this often, for a recorder that was installed late.
const PUBLISH_ALL_EVERY_TICKS: u64 = 60;

#[derive(Default)]
pub(crate) struct Facade {
    gauges: HashSet<Key>,
    /// The counters that are above zero, by their keys' hashes.
    counts: HashMap<u64, u64>,
    /// While all series are being published, the counts that have not been met again yet.
    unseen_counts: HashMap<u64, u64>,
    generation: u64,
    ticks: u64,
}

impl Facade {
    /// What to publish at this tick. `generation` changes when rules come or go.
    pub(crate) fn next_scope(&mut self, generation: u64) -> Scope {
        self.ticks += 1;
        let has_changed = std::mem::replace(&mut self.generation, generation) != generation;
        if has_changed || self.ticks.is_multiple_of(PUBLISH_ALL_EVERY_TICKS) {
            Scope::All
        } else {
            Scope::Active
        }
    }

    pub(crate) fn publish(&mut self, metrics: &Metrics, scope: Scope) {
        if scope == Scope::Active {
            return metrics.write(self);
        }
        let before = Vec::from_iter(self.gauges.drain());
        self.unseen_counts = std::mem::take(&mut self.counts);
        metrics.write(self);
        self.unseen_counts.clear();
        // The facade cannot remove a series, and a removed rule's breaker must not stay open.
        for removed in before.iter().filter(|key| !self.gauges.contains(key)) {
            set_gauge(removed, f64::NAN);
        }
    }

    // Not `Counter::absolute`: exporters ignore a lower count, as from a rule that was added again.
    fn count(&mut self, key: &Key, count: u64) {
        let hash = key.get_hash();
        let last = self.counts.remove(&hash).or_else(|| self.unseen_counts.remove(&hash));
        let added = last.and_then(|last| count.checked_sub(last)).unwrap_or(count);
        if count > 0 {
            self.counts.insert(hash, count);
        }
        with_each_recorder!(key, |recorder, metadata| recorder
            .register_counter(key, metadata)
            .increment(added));
    }

    fn gauge(&mut self, key: Key, value: f64) {
        set_gauge(&key, value);
        self.gauges.insert(key);
    }
}

impl Sink for Facade {
    fn family(&mut self, name: &'static str, kind: Type, help: &'static str) {
        match kind {
            Type::Counter => {
                metrics::describe_counter!(name, help);
                metrics_0_24::describe_counter!(name, help);
            }
            Type::Gauge => {
                metrics::describe_gauge!(name, help);
                metrics_0_24::describe_gauge!(name, help);
            }
            Type::Histogram => {}
        }
    }

    fn sample(&mut self, name: &'static str, labels: &[Label], extra: Option<Label>, value: Value) {
        let key = Key::from_parts(name, Vec::from_iter(labels.iter().cloned().chain(extra)));
        match value {
            Value::Counter(count) => self.count(&key, count),
            Value::Gauge(value) => self.gauge(key, value),
            // The facade's histograms take single observations, not buckets. As counters, the
            // buckets would be renamed to `_bucket_total` by exporters that follow the convention.
            Value::Observations(count) => self.gauge(key, count as f64),
        }
    }
}

fn set_gauge(key: &Key, value: f64) {
    with_each_recorder!(key, |recorder, metadata| recorder
        .register_gauge(key, metadata)
        .set(value));
}
