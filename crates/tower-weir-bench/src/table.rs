//! Markdown tables, as docs/performance.md has them.

/// Prints a table's head. `titles` are set apart by ` | `, and one that ends in `:` is set right.
pub fn start(titles: &str) {
    let rule = |title: &str| if title.ends_with(':') { "---:" } else { "---" };
    let (titles, rules): (Vec<_>, Vec<_>) =
        titles.split(" | ").map(|title| (title.trim_end_matches(':'), rule(title))).unzip();
    println!("\n| {} |\n| {} |", titles.join(" | "), rules.join(" | "));
}

/// The word for a target's fate.
pub fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "missed" }
}

/// The nearest whole number, with commas between its thousands.
pub fn whole(number: f64) -> String {
    match number.round() as i64 {
        small @ -999..=999 => small.to_string(),
        large => format!("{},{:03}", whole((large / 1_000) as f64), (large % 1_000).abs()),
    }
}

/// The same, rounded to three figures.
pub fn rough(number: f64) -> String {
    let unit = 10_f64.powf(number.log10().floor() - 2.0).max(1.0);
    whole((number / unit).round() * unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_rounded_and_grouped() {
        assert_eq!([-0.2, 999.6, -1_002_030.0].map(whole), ["0", "1,000", "-1,002,030"]);
        assert_eq!(
            [0.0, 87.4, 236_499.0, 999_999.0].map(rough),
            ["0", "87", "236,000", "1,000,000"]
        );
    }
}
