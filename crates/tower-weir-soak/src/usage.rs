//! A gateway's memory and descriptors.

use tower_weir_testkit::process::{descriptors, kibibytes};

use crate::report::Report;

/// Room for the allocator's high-water mark and the admin page's history.
const SLACK_KIB: u64 = 4 * 1024;
/// Room for the connections that a burst leaves in a pool. The count at the end is exact.
const SLACK_DESCRIPTORS: u64 = 100;

/// One sample a second of each.
#[derive(Default)]
pub(crate) struct Usage {
    kibibytes: Vec<u64>,
    descriptors: Vec<u64>,
}

impl Usage {
    pub(crate) fn sample(&mut self, process: u32) {
        self.kibibytes.extend(kibibytes(process, "RssAnon"));
        self.descriptors.extend(descriptors(process));
    }

    pub(crate) fn check(&self, name: &str, report: &mut Report) {
        for (what, samples, slack) in [
            ("memory in KiB", &self.kibibytes, SLACK_KIB),
            ("descriptors", &self.descriptors, SLACK_DESCRIPTORS),
        ] {
            let quarters = quarters(samples);
            let medians = quarters.each_ref().map(|it| it.get(it.len() / 2).copied().unwrap_or(0));
            // A leak lifts the floor. Load only lifts the peaks.
            let (early_peak, late_floor) = (quarters[1].last(), quarters[3].first());
            let is_flat = early_peak.zip(late_floor).is_some_and(|(a, b)| *b <= a + slack);
            report.check(is_flat, format_args!("{name}: flat {what}, by quarter {medians:?}"));
        }
    }
}

/// Each quarter of the run's samples, sorted.
fn quarters(samples: &[u64]) -> [Vec<u64>; 4] {
    std::array::from_fn(|n| {
        let mut quarter = samples[samples.len() * n / 4..samples.len() * (n + 1) / 4].to_vec();
        quarter.sort_unstable();
        quarter
    })
}
