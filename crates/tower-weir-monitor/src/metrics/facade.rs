//! The `metrics` facade, which leads to whatever exporter the app has installed.

use std::collections::{HashMap, HashSet};

use metrics::{Key, Label, Level, Metadata, with_recorder};

use super::{Readings, Sink, Type, Value};

static METADATA: Metadata<'static> = Metadata::new("tower_weir", Level::INFO, None);

#[derive(Default)]
pub(crate) struct Facade {
    gauges: HashSet<Key>,
    /// The counts above zero, by their keys' hashes: at this tick, and at the last.
    counts: HashMap<u64, u64>,
    last_counts: HashMap<u64, u64>,
}

impl Facade {
    pub(crate) fn publish(&mut self, readings: &Readings) {
        let before = std::mem::take(&mut self.gauges);
        self.last_counts = std::mem::take(&mut self.counts);
        readings.write(self);
        // The facade cannot remove a series, and a removed rule's breaker must not stay open.
        for gone in before.difference(&self.gauges) {
            set(gone, f64::NAN);
        }
    }
}

impl Sink for Facade {
    fn family(&mut self, name: &'static str, kind: Type, help: &'static str) {
        match kind {
            Type::Counter => metrics::describe_counter!(name, help),
            Type::Gauge => metrics::describe_gauge!(name, help),
            // The facade's histograms take single values, so the buckets go out as counters.
            Type::Histogram => {}
        }
    }

    fn sample(&mut self, name: &'static str, labels: &[Label], extra: Option<Label>, value: Value) {
        let key = Key::from_parts(name, Vec::from_iter(labels.iter().cloned().chain(extra)));
        match value {
            Value::Count(count) => {
                // Not `absolute`: exporters ignore a lower count, as of a rule that has come back.
                let last = self.last_counts.get(&key.get_hash());
                let more = last.and_then(|&last| count.checked_sub(last)).unwrap_or(count);
                with_recorder(|recorder| recorder.register_counter(&key, &METADATA))
                    .increment(more);
                if count > 0 {
                    self.counts.insert(key.get_hash(), count);
                }
            }
            Value::Level(level) => {
                set(&key, level);
                self.gauges.insert(key);
            }
        }
    }
}

fn set(key: &Key, level: f64) {
    with_recorder(|recorder| recorder.register_gauge(key, &METADATA)).set(level);
}
