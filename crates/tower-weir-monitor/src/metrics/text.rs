//! Prometheus's text format, version 0.0.4.

use metrics::Label;

use super::{Metrics, Sink, Type, Value};

pub(crate) fn text(metrics: &Metrics) -> String {
    let mut text = Text::default();
    metrics.write(&mut text);
    text.written
}

#[derive(Default)]
struct Text {
    written: String,
    /// Written with the first sample, so that a family without samples is left out.
    heading: String,
}

impl Sink for Text {
    fn family(&mut self, name: &'static str, kind: Type, help: &'static str) {
        let kind = match kind {
            Type::Counter => "counter",
            Type::Gauge => "gauge",
            Type::Histogram => "histogram",
        };
        self.heading = format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
    }

    fn sample(&mut self, name: &'static str, labels: &[Label], extra: Option<Label>, value: Value) {
        let out = &mut self.written;
        out.extend([&std::mem::take(&mut self.heading), name]);
        let mut separator = "{";
        for label in labels.iter().chain(&extra) {
            out.extend([separator, label.key(), "=\""]);
            for character in label.value().chars() {
                match character {
                    '\\' | '"' => out.extend(['\\', character]),
                    '\n' => out.push_str("\\n"),
                    _ => out.push(character),
                }
            }
            separator = "\",";
        }
        let value = match value {
            Value::Counter(count) | Value::Observations(count) => count.to_string(),
            Value::Gauge(f64::INFINITY) => "+Inf".into(),
            Value::Gauge(value) => value.to_string(),
        };
        out.extend([if labels.is_empty() { " " } else { "\"} " }, &value, "\n"]);
    }
}
