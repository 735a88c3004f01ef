//! What a replay found. Its fields are the JSON form, and `Display` is the form for people.

use std::fmt::{self, Display, Formatter};
use std::net::IpAddr;

use serde::Serialize;

use super::read::Skipped;

#[derive(Serialize)]
pub(super) struct Report {
    pub(super) lines: u64,
    pub(super) requests: u64,
    pub(super) refused: u64,
    pub(super) from: String,
    pub(super) to: String,
    pub(super) rules: Vec<RuleReport>,
    pub(super) unjudged_rules: Vec<UnjudgedRule>,
    pub(super) skipped_lines: u64,
    pub(super) skipped: Vec<Skipped>,
}

#[derive(Serialize)]
pub(super) struct RuleReport {
    pub(super) name: String,
    pub(super) shadow: bool,
    pub(super) keyed: bool,
    pub(super) requests: u64,
    pub(super) refused: u64,
    pub(super) delayed: u64,
    pub(super) callers: u64,
    pub(super) callers_refused: u64,
    pub(super) top: Vec<CallerReport>,
    pub(super) suggestions: Vec<Suggestion>,
    pub(super) notes: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct CallerReport {
    pub(super) key: Option<String>,
    pub(super) requests: u64,
    pub(super) refused: u64,
    pub(super) first_refused_line: u64,
    pub(super) first_refused_client: IpAddr,
}

/// The lowest rates that would have refused at most 1% of callers, 0.1%, and none.
#[derive(Serialize)]
pub(super) struct Suggestion {
    pub(super) algorithm: &'static str,
    pub(super) one_percent: String,
    pub(super) tenth_percent: String,
    pub(super) nobody: String,
}

#[derive(Serialize)]
pub(super) struct UnjudgedRule {
    pub(super) name: String,
    pub(super) reason: String,
}

/// As in `3 of 200 requests (1.50%)`.
fn share(part: u64, whole: u64, unit: &str) -> String {
    format!("{part} of {whole} {unit} ({:.2}%)", 100.0 * part as f64 / whole.max(1) as f64)
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let refused = share(self.refused, self.requests, "requests");
        writeln!(f, "From {} to {}, the policy would have refused {refused}.", self.from, self.to)?;
        for rule in &self.rules {
            write!(f, "\n{rule}")?;
        }
        if !self.unjudged_rules.is_empty() {
            writeln!(f, "\nRules that could not be judged:")?;
        }
        for UnjudgedRule { name, reason } in &self.unjudged_rules {
            writeln!(f, "  {name}: {reason}")?;
        }
        if self.skipped_lines > 0 {
            writeln!(f, "\nCould not judge {}:", share(self.skipped_lines, self.lines, "lines"))?;
        }
        self.skipped.iter().try_for_each(|skipped| writeln!(f, "  {skipped}"))
    }
}

impl Display for Skipped {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { reason, count, first_lines } = self;
        let numbers: Vec<_> = first_lines.iter().map(u64::to_string).collect();
        write!(f, "line {}", numbers.join(", "))?;
        if let more @ 1.. = count - numbers.len() as u64 {
            write!(f, " and {more} more")?;
        }
        write!(f, ": {reason}")
    }
}

impl Display for RuleReport {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}{}", self.name, if self.shadow { " (in shadow mode)" } else { "" })?;
        let requests = share(self.refused, self.requests, "requests");
        let callers = share(self.callers_refused, self.callers, "callers");
        writeln!(f, "  refused {requests}, from {callers}")?;
        if self.delayed > 0 {
            writeln!(f, "  delayed {}", share(self.delayed, self.requests, "requests"))?;
        }
        if !self.top.is_empty() {
            writeln!(f, "  {:>10} {:>10}  caller", "refused", "requests")?;
        }
        for caller in &self.top {
            let CallerReport { key, requests, refused, first_refused_line, first_refused_client } =
                caller;
            let hidden =
                || format!("the key on line {first_refused_line}, from {first_refused_client}");
            writeln!(f, "  {refused:>10} {requests:>10}  {}", key.clone().unwrap_or_else(hidden))?;
        }
        for Suggestion { algorithm, one_percent, tenth_percent, nobody } in &self.suggestions {
            write!(f, "  as a {algorithm}, ")?;
            if self.keyed {
                write!(
                    f,
                    "{one_percent} touches at most 1% of callers, {tenth_percent} 0.1%, and "
                )?;
            }
            writeln!(f, "{nobody} refuses nobody")?;
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "  note: {note}"))
    }
}
