//! The months of the Gregorian calendar.

use std::ops::Range;

use tower_weir_core::Nanos;

const SECOND: i128 = 1_000_000_000;
const DAY: i128 = 24 * 3_600 * SECOND;
/// The calendar repeats every 400 years, which have this many days.
const DAYS_IN_400_YEARS: i64 = 146_097;

/// The length of the month that it is, at this Unix time, this many minutes east of UTC.
pub(crate) fn seconds_in_month(unix_time: Nanos, utc_offset_minutes: i32) -> u64 {
    let month = month_at(i128::from(unix_time) + i128::from(utc_offset_minutes) * 60 * SECOND);
    ((month.end - month.start) / SECOND) as u64
}

/// The month that holds `local`, a time in nanoseconds since the start of 1 January 1970.
pub(super) fn month_at(local: i128) -> Range<i128> {
    let today = local.div_euclid(DAY) as i64;
    // Dividing by the mean length of a year is at most one year out, so start a year before that.
    let year = 1970 + (today * 400).div_euclid(DAYS_IN_400_YEARS) - 1;
    let mut start = (year - 1970) * 365 + leap_years_before(year) - leap_years_before(1970);
    let mut months = (year..).flat_map(month_lengths);
    let end = loop {
        let end = start + months.next().expect("the years never run out");
        if today < end {
            break end;
        }
        start = end;
    };
    i128::from(start) * DAY..i128::from(end) * DAY
}

fn leap_years_before(year: i64) -> i64 {
    let last = year - 1;
    last / 4 - last / 100 + last / 400
}

fn month_lengths(year: i64) -> [i64; 12] {
    let february = 28 + leap_years_before(year + 1) - leap_years_before(year);
    [31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn months_follow_one_another_for_two_centuries() {
        let mut start = -31 * DAY;
        for (year, month) in (0..2_401).map(|n| (1969 + (n + 11) / 12, (n + 11) % 12 + 1)) {
            let days = match month {
                2 if year % 4 == 0 && year != 2100 => 29,
                2 => 28,
                4 | 6 | 9 | 11 => 30,
                _ => 31,
            };
            let end = start + days * DAY;
            assert_eq!([month_at(start), month_at(end - 1)], [start..end, start..end]);
            start = end;
        }
    }
}
