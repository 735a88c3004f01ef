//! Stripping or replacing the prefix of a path.

use std::borrow::Cow;

use http::uri::PathAndQuery;
use http::{StatusCode, Uri};
use percent_encoding::percent_decode_str;
use tower_weir_config::{Prefix, Route, normalize};

use crate::problem::Problem;

const CLIMBS_OUT: Problem =
    Problem(StatusCode::BAD_REQUEST, "the path has a hidden parent segment");
const TOO_LONG: Problem = Problem(StatusCode::URI_TOO_LONG, "the path is too long");

/// For a route that puts its requests below some path of the upstream's, which they must not leave.
pub(super) struct Rewrite {
    /// Empty if only the upstream's URL adds to the path.
    prefixes: Vec<Prefix>,
    replacement: String,
}

impl Rewrite {
    /// `None` if paths go through as they are. The error is the key at fault and the problem.
    pub(super) fn new(route: &Route) -> Result<Option<Self>, (&'static str, &'static str)> {
        let (key, replacement) = match (route.rewrite_prefix.as_deref(), route.strip_prefix) {
            (Some(_), true) => return Err(("strip_prefix", "`rewrite_prefix` strips it already")),
            (Some(replacement), false) => ("rewrite_prefix", replacement.trim()),
            (None, true) => ("strip_prefix", "/"),
            (None, false) => {
                let backup = route.fallback.iter().flat_map(|fallback| &*fallback.upstream);
                let has_base = route.upstream.iter().chain(backup).any(|url| !url.base.is_empty());
                return Ok(
                    has_base.then(|| Self { prefixes: Vec::new(), replacement: String::new() })
                );
            }
        };
        if route.prefix.is_empty() || !route.path.is_empty() {
            return Err((key, "it needs a route that matches by `prefix`, and not by `path`"));
        }
        let is_path =
            replacement.parse().is_ok_and(|read: PathAndQuery| read.path() == replacement);
        if !is_path || !replacement.starts_with('/') {
            return Err((key, "give a path such as \"/v2\""));
        }
        let replacement = replacement.trim_end_matches('/').into();
        Ok(Some(Self { prefixes: route.prefix.to_vec(), replacement }))
    }

    pub(super) fn apply(&self, uri: &mut Uri) -> Result<(), Problem> {
        let is_as_matched = !climbs(uri.path()) && self.rest(uri.path()).is_some();
        let path = if is_as_matched { Cow::from(uri.path()) } else { normalize(uri.path()) };
        let rest = self.rest(&path).filter(|rest| !climbs(rest)).ok_or(CLIMBS_OUT)?;
        let root = if rest.is_empty() && self.replacement.is_empty() { "/" } else { "" };
        let (mark, query) = uri.query().map_or(("", ""), |query| ("?", query));
        let target = [&self.replacement, rest, root, mark, query].concat();
        *uri = PathAndQuery::try_from(target).map_err(|_| TOO_LONG)?.into();
        Ok(())
    }

    /// What follows the longest prefix.
    fn rest<'a>(&self, path: &'a str) -> Option<&'a str> {
        let rests = self.prefixes.iter().filter_map(|prefix| prefix.0.strip(path));
        rests.min_by_key(|rest| rest.len()).or(self.prefixes.is_empty().then_some(path))
    }
}

/// Whether any common server would find a `..` segment in the path.
fn climbs(path: &str) -> bool {
    let decoded: Cow<'_, [u8]> = percent_decode_str(path).into();
    let mut segments = decoded.split(|byte| matches!(byte, b'/' | b'\\'));
    segments.any(|segment| matches!(segment, b".." | [b'.', b'.', b';', ..]))
}
