//! Paths and their patterns. The input is a request's path, then a pattern on each line; one that
//! starts with a space is a prefix.

#![no_main]

use libfuzzer_sys::fuzz_target;
use tower_weir_config::{Match, Matcher, normalize};
use tower_weir_fuzz::with_target;

fuzz_target!(|text: &str| {
    let mut lines = text.lines();
    let Some(request) = lines.next().and_then(with_target) else { return };
    let normal = normalize(request.uri.path());
    assert_eq!(normalize(&normal), normal);
    assert!(normal.starts_with('/') && !normal.contains("//"));
    assert!(!normal.split('/').any(|segment| segment == "." || segment == ".."));

    let rule = |line: &str| match line.strip_prefix(' ') {
        Some(prefix) => Match::any().prefix(prefix).ok(),
        None => Match::any().path(line).ok(),
    };
    let matcher: Matcher = lines.take(8).filter_map(rule).collect();
    let rules = matcher.rules();
    let exactly: Vec<_> = matcher.exactly(&request).collect();
    let possibly: Vec<_> = matcher.possibly(&request).collect();
    assert!(!matcher.surely(&request) || !exactly.is_empty());

    // The index agrees with trying each rule by itself.
    for (index, rule) in rules.iter().enumerate() {
        assert_eq!(exactly.contains(&index), rule.misses(&request).is_empty(), "{rule:?}");
        let pattern = rule.pattern_of(request.uri.path());
        assert_eq!(possibly.contains(&index), pattern.is_some(), "{rule:?}");
        for name in pattern.iter().flat_map(|pattern| pattern.names()) {
            assert!(rule.param(request.uri.path(), name).is_some(), "{rule:?}");
        }
    }
    for &matched in &exactly {
        assert!(possibly.contains(&matched));
        let mut wider = (0..rules.len()).filter(|&index| rules[index].covers(&rules[matched]));
        assert!(wider.all(|index| exactly.contains(&index)));
    }
});
