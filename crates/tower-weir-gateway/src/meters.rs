//! The meters behind `weir_requests_total`, which a reload keeps.

use std::collections::BTreeMap;
use std::sync::Arc;

use tower_weir_monitor::Meter;

type Labels = (Arc<str>, Option<Arc<str>>);

/// One for each route and upstream in the file, so traffic never adds one.
#[derive(Default)]
pub(crate) struct Meters {
    inherited: BTreeMap<Labels, Arc<Meter>>,
    in_use: BTreeMap<Labels, Arc<Meter>>,
}

impl Meters {
    pub(crate) fn successor(&self) -> Self {
        Self { inherited: self.in_use.clone(), in_use: BTreeMap::new() }
    }

    /// Lets go of those that only the last policy had.
    pub(crate) fn finish(&mut self) {
        self.inherited.clear();
    }

    pub(crate) fn get(&mut self, route: &Arc<str>, upstream: Option<&str>) -> Arc<Meter> {
        let labels = (route.clone(), upstream.map(Arc::from));
        let inherit_or_make = |labels: &Labels| {
            let inherited = self.inherited.remove(labels);
            inherited.unwrap_or_else(|| Meter::new(labels.0.clone(), labels.1.clone()))
        };
        self.in_use.entry(labels).or_insert_with_key(inherit_or_make).clone()
    }

    pub(crate) fn all(&self) -> Vec<Arc<Meter>> {
        self.in_use.values().cloned().collect()
    }
}
