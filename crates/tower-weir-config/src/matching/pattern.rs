//! The patterns of `path` and `prefix`: parsing them, and matching a path against one.

use std::fmt;
use std::str::FromStr;

use super::Strictness;
use super::case::Case;
use super::readings::decode_unreserved;

/// Matching recurses once for each segment of a pattern.
const MAX_SEGMENTS: usize = 64;

/// A path in axum's syntax: `/users/{id}`, `/files/{*rest}`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PathPattern {
    text: String,
    pub(super) segments: Vec<Segment>,
    pub(super) end: End,
}

/// A path that stands for itself and everything below it, by whole segments.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Prefix(pub PathPattern);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Segment {
    Literal(String),
    Param { name: String, around: Affixes },
}

/// The text on either side of a parameter within its segment, as in `v{version}.json`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Affixes {
    pub(super) prefix: String,
    pub(super) suffix: String,
}

/// What may follow a pattern's segments.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum End {
    Nothing,
    Slash,
    /// `{*name}`: a slash and something more.
    Rest(String),
    Anything,
}

from_text!(PathPattern, "a path such as \"/users/{id}\"");
from_text!(Prefix, "a prefix such as \"/api\"");

impl Affixes {
    /// The parameter's value in this segment.
    fn strip<'a>(&self, segment: &'a str, case: Case) -> Option<&'a str> {
        let (prefix, value, suffix) = split_affixes(segment, self.prefix.len(), self.suffix.len())?;
        (case.equal(prefix, &self.prefix) && case.equal(suffix, &self.suffix)).then_some(value)
    }
}

/// Splits a segment into a prefix and a suffix of these lengths, around a value that is not empty.
#[inline]
pub(super) fn split_affixes(
    segment: &str,
    prefix: usize,
    suffix: usize,
) -> Option<(&str, &str, &str)> {
    let (prefix, rest) = segment.split_at_checked(prefix)?;
    let (value, suffix) = rest.split_at_checked(rest.len().checked_sub(suffix)?)?;
    (!value.is_empty()).then_some((prefix, value, suffix))
}

/// Splits `/a/b` into `a` and `/b`.
#[inline]
pub(super) fn next_segment(path: &str) -> Option<(&str, &str)> {
    let path = path.strip_prefix('/')?;
    Some(path.split_at(path.bytes().position(|byte| byte == b'/').unwrap_or(path.len())))
}

impl End {
    fn accepts(&self, rest: &str) -> bool {
        match self {
            Self::Nothing => rest.is_empty(),
            Self::Slash => rest == "/",
            Self::Rest(_) => rest.len() > 1,
            Self::Anything => true,
        }
    }
}

impl PathPattern {
    /// The pattern as it was written.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The names of its parameters.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let rest = if let End::Rest(name) = &self.end { Some(&**name) } else { None };
        let params = self.segments.iter().filter_map(|segment| match segment {
            Segment::Param { name, .. } => Some(&**name),
            Segment::Literal(_) => None,
        });
        params.chain(rest)
    }

    /// What follows the pattern's segments in a [normalised](super::normalize) path that matches.
    pub fn strip<'a>(&self, path: &'a str) -> Option<&'a str> {
        self.walk(path, Case::Sensitive, |_, _| {}).filter(|rest| self.end.accepts(rest))
    }

    /// The parameter's value, still encoded, if the path matches [loosely](Strictness::LOOSE).
    pub(super) fn param<'a>(&self, path: &'a str, wanted: &str) -> Option<&'a str> {
        let mut found = None;
        let rest = self.walk(path, Case::Insensitive, |name, value| {
            found = found.or((name == wanted).then_some(value));
        })?;
        match &self.end {
            End::Rest(name) if name == wanted => rest.get(1..).filter(|rest| !rest.is_empty()),
            _ => found.filter(|_| self.may_end_with(rest, Strictness::LOOSE)),
        }
    }

    pub(super) fn matches(&self, path: &str, strictness: Strictness) -> bool {
        let rest = self.walk(path, strictness.case, |_, _| {});
        rest.is_some_and(|rest| self.may_end_with(rest, strictness))
    }

    fn may_end_with(&self, rest: &str, strictness: Strictness) -> bool {
        let differs_by_a_slash = matches!(self.end, End::Nothing | End::Slash) && rest.len() <= 1;
        self.end.accepts(rest) || (strictness.ignore_trailing_slash && differs_by_a_slash)
    }

    /// Matches the pattern's segments, tells `param` each name and value, and returns what follows.
    fn walk<'a>(
        &self,
        path: &'a str,
        case: Case,
        mut param: impl FnMut(&str, &'a str),
    ) -> Option<&'a str> {
        self.segments.iter().try_fold(path, |path, expected| {
            let (segment, rest) = next_segment(path)?;
            match expected {
                Segment::Literal(literal) => case.equal(literal, segment).then_some(())?,
                Segment::Param { name, around } => param(name, around.strip(segment, case)?),
            }
            Some(rest)
        })
    }

    /// A path that it matches.
    pub(super) fn example(&self) -> String {
        let segments = self.segments.iter().map(|segment| match segment {
            Segment::Literal(text) => format!("/{text}"),
            Segment::Param { around, .. } => format!("/{}*{}", around.prefix, around.suffix),
        });
        let end = match self.end {
            End::Nothing | End::Anything => "",
            End::Slash => "/",
            End::Rest(_) => "/*",
        };
        segments.collect::<String>() + end
    }

    /// Whether every path that `other` matches is matched by this too.
    pub(super) fn covers(&self, other: &Self) -> bool {
        let Some((beside, further)) = other.segments.split_at_checked(self.segments.len()) else {
            return false;
        };
        let segments_cover = self.segments.iter().zip(beside).all(|pair| match pair {
            (Segment::Param { around, .. }, Segment::Literal(text)) => {
                around.strip(text, Case::Sensitive).is_some()
            }
            (Segment::Param { around: ours, .. }, Segment::Param { around: theirs, .. }) => {
                theirs.prefix.starts_with(&ours.prefix) && theirs.suffix.ends_with(&ours.suffix)
            }
            (ours, theirs) => ours == theirs,
        });
        segments_cover
            && match &self.end {
                End::Anything => true,
                End::Rest(_) => !further.is_empty() || matches!(other.end, End::Rest(_)),
                end => further.is_empty() && *end == other.end,
            }
    }
}

impl fmt::Display for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl FromStr for Prefix {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let pattern: PathPattern = text.parse()?;
        if let End::Rest(_) = pattern.end {
            return Err(use_a_prefix(text, text.rsplit_once('/').map_or("", |(stem, _)| stem)));
        }
        Ok(Self(PathPattern { end: End::Anything, ..pattern }))
    }
}

fn use_a_prefix(text: &str, stem: &str) -> String {
    let stem = stem.trim_matches('/');
    format!("{text:?} has a wildcard; for all below a path, write `prefix = \"/{stem}\"`")
}

impl FromStr for PathPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.ends_with('*') {
            return Err(use_a_prefix(text, text.trim_end_matches(['*', '.'])));
        }
        if text.contains("://") {
            return Err("give the path alone, such as \"/api\"; `host` takes the host".into());
        }
        if let Some((path, _)) = text.split_once(['?', '#']) {
            return Err(format!("a path has no query or fragment; did you mean {path:?}?"));
        }
        let Some(rest) = text.strip_prefix('/') else {
            return Err(format!(
                "a path starts with a slash; did you mean {:?}?",
                format!("/{text}")
            ));
        };
        let mut pieces: Vec<_> = rest.split('/').collect();
        if pieces.len() > MAX_SEGMENTS {
            return Err(format!("a path has at most {MAX_SEGMENTS} segments"));
        }
        let last = pieces.last().copied().unwrap_or_default();
        let end = match last.strip_prefix("{*").and_then(|name| name.strip_suffix('}')) {
            Some(name) => End::Rest(parameter_name(name)?),
            None if last.is_empty() => End::Slash,
            None => End::Nothing,
        };
        pieces.truncate(pieces.len() - usize::from(end != End::Nothing));
        let segments = pieces.into_iter().map(segment).collect::<Result<_, _>>();
        let segments = segments.map_err(|problem| format!("in {text:?}, {problem}"))?;
        Ok(Self { text: text.into(), segments, end })
    }
}

fn segment(text: &str) -> Result<Segment, String> {
    if let Some(name) = text.strip_prefix(':') {
        return Err(format!("write `{text}` as `{{{name}}}`"));
    }
    // Doubled braces stand for themselves, and reach a server as escapes.
    let text = text.replace("{{", "%7B").replace("}}", "%7D");
    let Some((before, rest)) = text.split_once('{') else {
        return match &*literal(&text)? {
            "" | "." | ".." => Err("an empty, `.` or `..` segment can never match".into()),
            literal => Ok(Segment::Literal(literal.into())),
        };
    };
    let (name, after) = rest.split_once('}').ok_or("a `{` has no `}`")?;
    let around = Affixes { prefix: literal(before)?, suffix: literal(after)? };
    Ok(Segment::Param { name: parameter_name(name)?, around })
}

fn literal(text: &str) -> Result<String, String> {
    if text.contains('*') {
        return Err(
            "`*` is no wildcard: write `{name}` for one segment, or end with `{*rest}`".into()
        );
    }
    if text.contains(['{', '}']) {
        return Err("a segment takes one parameter, written `{name}`".into());
    }
    Ok(decode_unreserved(text).unwrap_or_else(|| text.into()))
}

fn parameter_name(name: &str) -> Result<String, String> {
    if name.starts_with('*') {
        return Err(format!("`{{{name}}}` must be the whole of the last segment"));
    }
    if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c)) {
        return Err(format!("{name:?} is not a parameter's name such as `id`"));
    }
    Ok(name.into())
}
