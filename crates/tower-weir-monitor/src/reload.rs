//! What a reload changed, in words.

use crate::truncated;

/// The most names that are spelled out for each kind of change.
const MAX_NAMED: usize = 5;

/// The rules and routes that one reload has changed.
#[derive(Debug, Default)]
pub struct Changes {
    /// The names of those that are new.
    pub added: Vec<String>,
    /// Of those that have other settings.
    pub changed: Vec<String>,
    /// Of those that are gone.
    pub removed: Vec<String>,
}

impl Changes {
    pub(crate) fn append(&mut self, other: Self) {
        self.added.extend(other.added);
        self.changed.extend(other.changed);
        self.removed.extend(other.removed);
    }

    /// A line such as `reloaded: added api; removed old; restart to apply listen`.
    pub(crate) fn describe(&self, needs_restart: &[String]) -> String {
        let lists = [
            ("added", &*self.added),
            ("changed", &self.changed),
            ("removed", &self.removed),
            ("restart to apply", needs_restart),
        ];
        let parts = lists.iter().filter(|(_, names)| !names.is_empty()).map(|(verb, names)| {
            let (named, rest) = names.split_at(names.len().min(MAX_NAMED));
            match rest.len() {
                0 => format!("{verb} {}", named.join(", ")),
                more => format!("{verb} {} and {more} more", named.join(", ")),
            }
        });
        match Vec::from_iter(parts).join("; ") {
            parts if parts.is_empty() => "reloaded".into(),
            parts => truncated(format_args!("reloaded: {parts}")),
        }
    }
}
