//! The edit distance between a request's path and a route's, for the hint in a 404.

const MAX_SEGMENTS: usize = 32;
const MAX_SEGMENT_LEN: usize = 64;

/// 0 for a match. Each segment adds from 0 to 1, its normalised Levenshtein distance, and each
/// missing or extra segment adds 1.
pub(crate) fn path_distance(template: &str, path: &str) -> f64 {
    fn segments(path: &str) -> impl Iterator<Item = &str> {
        path.split('/').filter(|segment| !segment.is_empty()).take(MAX_SEGMENTS)
    }
    let spelling = segments(template).zip(segments(path)).map(|(wanted, given)| match () {
        () if wanted == given => 0.0,
        // A parameter is not free, or else `/{owner}/{repo}` would be nearest to everything.
        () if wanted.contains('{') => 0.3,
        () if wanted.len().max(given.len()) > MAX_SEGMENT_LEN => 1.0,
        () => 1.0 - strsim::normalized_levenshtein(wanted, given),
    });
    spelling.sum::<f64>() + segments(template).count().abs_diff(segments(path).count()) as f64
}
