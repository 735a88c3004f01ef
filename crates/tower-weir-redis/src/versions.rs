//! Listing the policy version of each instance of a service, by way of the heartbeat.
//!
//! Redis keeps a line `INSTANCE EXPIRY RULES VERSION` for every instance of every service. `RULES`
//! is some of the instance's rules, as digests in hex with commas between. Two instances that have
//! one in common are of the same service. Each `rules` below is this instance's digests, sorted.

use std::sync::Arc;

use tower_weir_rate::shared::Registration;

const MAX_RULES_IN_LINE: usize = 8;

/// The `RULES VERSION` of this instance's line, or nothing if it has no version.
pub(crate) fn own_text(layers: &[Arc<Registration>], rules: &[u64]) -> String {
    let Some(version) = layers.iter().find_map(|layer| layer.callers().own_version()) else {
        return String::new();
    };
    let rules: Vec<_> =
        rules.iter().take(MAX_RULES_IN_LINE).map(|rule| format!("{rule:x}")).collect();
    format!("{} {version}", rules.join(","))
}

/// Tells the layers the versions in those of the `lines` that are of this service.
pub(crate) fn apply(layers: &[Arc<Registration>], rules: &[u64], lines: &[u8]) {
    let is_ours =
        |rule| u64::from_str_radix(rule, 16).is_ok_and(|rule| rules.binary_search(&rule).is_ok());
    let lines = String::from_utf8_lossy(lines);
    let versions = lines.lines().filter_map(|line| {
        let mut fields = line.splitn(4, ' ').skip(2);
        let its_rules = fields.next()?;
        let version = fields.next()?;
        its_rules.split(',').any(is_ours).then(|| version.to_owned())
    });
    let versions: Arc<[String]> = versions.collect();
    for layer in layers {
        layer.callers().set_versions(versions.clone());
    }
}
