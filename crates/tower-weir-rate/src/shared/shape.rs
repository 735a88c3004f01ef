//! A limit and its state as plain numbers, for a store that does the arithmetic itself.

use tower_weir_core::{Nanos, nanos};

use crate::{Algorithm, Limit, Meter};

/// What a store must know of one limit. A tick is a sixteenth of a nanosecond.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    /// A token bucket or a leaky bucket. Each unit pours in time, which drains as time passes.
    Bucket {
        /// The rate's period.
        period: Nanos,
        /// The ticks that one unit pours in.
        interval: f64,
        /// The most ticks that it holds.
        depth: u64,
        /// The level in ticks at or below which a request need not wait.
        free_level: u64,
    },
    /// A count for each window of the calendar.
    FixedWindow {
        /// The length of a window.
        period: Nanos,
        /// The units in each.
        count: u64,
        /// How far into a window the Unix epoch falls.
        phase: Nanos,
    },
    /// A log of charges, in which those of one slice share an entry.
    SlidingWindow {
        /// How long an entry counts after its last charge.
        period: Nanos,
        /// The units that may count at once.
        count: u64,
        /// How long an entry takes more charges.
        slice: Nanos,
        /// The most entries in the log.
        entries: u64,
    },
}

/// What one limit has counted for a key. Times are nanoseconds from the store's present.
#[derive(Clone, Debug, PartialEq)]
pub enum Count {
    /// The state of a [`Shape::Bucket`].
    Bucket {
        /// The ticks that it holds.
        level: u64,
    },
    /// The state of a [`Shape::FixedWindow`].
    FixedWindow {
        /// When the window that was last charged ends.
        ends: i64,
        /// The units charged in it.
        used: u64,
    },
    /// The state of a [`Shape::SlidingWindow`].
    SlidingWindow {
        /// When the newest entry takes no more charges.
        closes: i64,
        /// Each entry's last charge and sum, oldest first.
        entries: Vec<(i64, u64)>,
    },
}

impl Shape {
    /// `None` for a rate of zero, which needs no store.
    pub(super) fn of(limit: &Limit) -> Option<Self> {
        let (period, count) = (nanos(limit.rate().period()), limit.rate().count());
        Some(match limit.algorithm() {
            _ if count == 0 => return None,
            Algorithm::FixedWindow { utc_offset_minutes } => {
                let offset = i64::from(utc_offset_minutes) * 60_000_000_000;
                Self::FixedWindow { period, count, phase: offset.rem_euclid(period as i64) as u64 }
            }
            Algorithm::SlidingWindow { slices } => {
                let (slice, entries) = (period.div_ceil(slices.into()), u64::from(slices) + 1);
                Self::SlidingWindow { period, count, slice, entries: entries.min(count) }
            }
            _ => {
                let bucket = Meter::new((*limit).into(), 0, 0).sole_gcra()?;
                let (interval, depth, free_level) = bucket.measurements();
                Self::Bucket { period, interval, depth, free_level }
            }
        })
    }

    /// Appends the words that a [`Meter`] would hold for `count` at `now`. It appends none if the
    /// count is another algorithm's.
    pub(super) fn restore(self, count: &Count, now: Nanos, words: &mut impl Extend<u64>) {
        let at = |time: i64| now.saturating_add_signed(time);
        match (self, count) {
            (Self::Bucket { .. }, &Count::Bucket { level }) => {
                words.extend([now.saturating_mul(16).saturating_add(level)]);
            }
            (Self::FixedWindow { .. }, &Count::FixedWindow { ends, used }) => {
                words.extend([at(ends), used]);
            }
            (
                Self::SlidingWindow { entries: most, .. },
                Count::SlidingWindow { closes, entries },
            ) => {
                let total = entries.iter().try_fold(0, |total, &(_, sum)| sum.checked_add(total));
                let length = entries.len() as u64;
                let (Some(total), Some(unused)) = (total, most.checked_sub(length)) else { return };
                words.extend([length, total, at(*closes)]);
                words.extend(entries.iter().flat_map(|&(last, sum)| [at(last), sum]));
                words.extend((0..2 * unused).map(|_| 0));
            }
            _ => {}
        }
    }
}
