//! The `format`s that are checked. Any other is only a hint.

use std::net::{Ipv4Addr, Ipv6Addr};

pub(super) fn fits_text(format: &str, text: &str) -> bool {
    match format {
        "date" => is_date(text),
        "time" => is_time(text),
        "date-time" => {
            text.split_once(['T', 't']).is_some_and(|(date, time)| is_date(date) && is_time(time))
        }
        "email" => text.rsplit_once('@').is_some_and(|(user, host)| {
            !user.is_empty() && !host.is_empty() && !host.contains(char::is_whitespace)
        }),
        "uuid" => {
            text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
                && text.chars().all(|c| c == '-' || c.is_ascii_hexdigit())
        }
        "ipv4" => text.parse::<Ipv4Addr>().is_ok(),
        "ipv6" => text.parse::<Ipv6Addr>().is_ok(),
        "hostname" => text.trim_end_matches('.').split('.').all(|label| {
            (1..64).contains(&label.len()) && label.chars().all(|c| c == '-' || c.is_alphanumeric())
        }),
        "uri" => has_scheme(text) && is_uri_reference(text),
        "uri-reference" => is_uri_reference(text),
        _ => true,
    }
}

pub(super) fn fits_number(format: &str, number: f64) -> bool {
    match format {
        "int32" => (f64::from(i32::MIN)..=f64::from(i32::MAX)).contains(&number),
        "int64" => number.abs() <= i64::MAX as f64,
        _ => true,
    }
}

/// Numbers of exactly these widths, between separators.
fn numbers<const N: usize>(text: &str, separator: char, widths: [usize; N]) -> Option<[u32; N]> {
    let mut parts = text.split(separator);
    let mut numbers = [0; N];
    for (number, width) in numbers.iter_mut().zip(widths) {
        *number =
            parts.next().filter(|part| part.len() == width && is_digits(part))?.parse().ok()?;
    }
    parts.next().is_none().then_some(numbers)
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_date(text: &str) -> bool {
    let Some([year, month @ 1..=12, day]) = numbers(text, '-', [4, 2, 2]) else { return false };
    let days = match month {
        2 => 28 + u32::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0)),
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    };
    (1..=days).contains(&day)
}

fn is_time(text: &str) -> bool {
    let local = text.strip_suffix(['Z', 'z']).or_else(|| {
        let (local, offset) = text.split_once(['+', '-'])?;
        matches!(numbers(offset, ':', [2, 2]), Some([0..24, 0..60])).then_some(local)
    });
    local.is_some_and(|local| {
        let (whole, fraction) = local.split_once('.').unwrap_or((local, "0"));
        is_digits(fraction) && matches!(numbers(whole, ':', [2, 2, 2]), Some([0..24, 0..60, 0..61]))
    })
}

fn has_scheme(text: &str) -> bool {
    text.split_once(':').is_some_and(|(scheme, _)| {
        scheme.starts_with(|c: char| c.is_ascii_alphabetic())
            && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
    })
}

fn is_uri_reference(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_graphic() && !"\"<>\\^`{|}".contains(c))
}
