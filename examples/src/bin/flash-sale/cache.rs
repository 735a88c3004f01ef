//! Stock levels, remembered for a moment. A hit costs next to nothing, and a miss costs a query.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// In a sale, an older level would mislead.
const FRESH_FOR: Duration = Duration::from_secs(2);

#[derive(Clone, Default)]
pub(crate) struct Cache(Arc<Mutex<HashMap<u32, (u32, Instant)>>>);

impl Cache {
    pub(crate) fn get(&self, item: u32) -> Option<u32> {
        let &(left, since) = self.0.lock().expect("no holder panics").get(&item)?;
        (since.elapsed() < FRESH_FOR).then_some(left)
    }

    pub(crate) fn insert(&self, item: u32, left: u32) {
        self.0.lock().expect("no holder panics").insert(item, (left, Instant::now()));
    }
}
