//! Load from `wrk`, on one thread.

use std::io::Write;
use std::process::Command;

use crate::Result;

/// wrk calls this when it ends. It spares reading the report that is written for people.
const SUMMARY: &str = "function done(all, latency)
    local e = all.errors
    print('summary', all.requests, e.status, e.connect + e.read + e.write + e.timeout,
          all.duration, latency:percentile(99))
end";

/// What came of a run.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    /// Of any status.
    pub responses: f64,
    /// Those with a status of 400 or more.
    pub refused: f64,
    /// Connections that failed or broke, and requests that took over 10 s.
    pub broken: f64,
    /// How long it took.
    pub seconds: f64,
    /// The 99th percentile of the latencies.
    pub p99_millis: f64,
}

impl Run {
    /// Successful responses a second.
    pub fn rate(&self) -> f64 {
        (self.responses - self.refused) / self.seconds
    }

    /// An error unless every request was answered, and the statuses are `as_expected`.
    pub fn expect(self, as_expected: bool) -> Result<Self> {
        let is_sound = self.responses > 0.0 && self.broken == 0.0 && as_expected;
        if is_sound { Ok(self) } else { Err(format!("requests went wrong: {self:?}").into()) }
    }
}

/// Keeps each connection busy. `script` is Lua that shapes the requests, and may be empty.
pub fn run(url: &str, connections: u32, seconds: u32, script: &str) -> Result<Run> {
    let mut file = tempfile::NamedTempFile::new()?;
    writeln!(file, "{script}\n{SUMMARY}")?;
    let output = Command::new("wrk")
        .args(["-t1", &format!("-c{connections}"), &format!("-d{seconds}s"), "--timeout", "10s"])
        .arg("--script")
        .args([file.path().as_os_str(), url.as_ref()])
        .output()
        .map_err(|error| format!("wrk: {error}"))?;
    let report = String::from_utf8([output.stderr, output.stdout].concat())?;
    let summary = report.split_once("summary").unwrap_or_default().1;
    let figures: Vec<f64> = summary.split_whitespace().flat_map(str::parse).collect();
    let [responses, refused, broken, micros, p99_micros] = figures[..] else {
        return Err(format!("wrk says: {report}").into());
    };
    Ok(Run { responses, refused, broken, seconds: micros / 1e6, p99_millis: p99_micros / 1e3 })
}
