//! How near a request came to a route that it missed.

const MAX_SEGMENTS: usize = 32;
const MAX_SEGMENT_LEN: usize = 64;

/// From 0 for a match: each segment adds up to 1, by how differently it is spelled.
pub(crate) fn path_distance(template: &str, path: &str) -> f64 {
    fn segments(path: &str) -> impl Iterator<Item = &str> {
        path.split('/').filter(|segment| !segment.is_empty()).take(MAX_SEGMENTS)
    }
    let spelling = segments(template).zip(segments(path)).map(|(wanted, given)| match () {
        () if wanted == given => 0.0,
        // Or else `/{owner}/{repo}` would be nearest to everything.
        () if wanted.contains('{') => 0.3,
        () if wanted.len().max(given.len()) > MAX_SEGMENT_LEN => 1.0,
        () => 1.0 - strsim::normalized_levenshtein(wanted, given),
    });
    spelling.sum::<f64>() + segments(template).count().abs_diff(segments(path).count()) as f64
}
