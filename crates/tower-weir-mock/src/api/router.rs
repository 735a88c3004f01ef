//! Path templates, matched with the most literal first whatever their order in the file.
//!
//! Published descriptions have templates that a strict router refuses as conflicts:
//! `/{id}` beside `/{name}`, `/{base}...{head}`, `/{name}:cancel`.

use std::borrow::Cow;

use indexmap::IndexMap;

use smallvec::SmallVec;

use crate::json::{Map, Text};
use crate::query::percent_decoded;

const MAX_SEGMENTS: usize = 64;

pub(super) type Captures<'a> = Vec<(&'a str, Cow<'a, str>)>;
/// An operation's index, and what it calls the path's parameters.
type Endpoint = (usize, Vec<Text>);
/// Called with the operations and the parameter values of a matching path. Returns whether to stop.
pub(super) type Visitor<'a, 'f> = dyn FnMut(&'a [Endpoint], &[Cow<'a, str>]) -> bool + 'f;

#[derive(Default)]
pub(super) struct Router {
    literals: Map<Router>,
    /// Segments with parameters, keyed by the literal text around those: `{id}.json` is `["", ".json"]`.
    templates: IndexMap<Vec<String>, Router>,
    endpoints: Vec<Endpoint>,
    /// Those that end in `{name+}`, which takes the rest of the path.
    greedy_endpoints: Vec<Endpoint>,
}

impl Router {
    pub(super) fn insert(&mut self, path: &str, operation: usize) -> Result<(), String> {
        // `/#Action=Send` and `/files?upload` are tricks to give one path two operations.
        let path = path.split(['?', '#']).next().unwrap_or(path).trim_end_matches('{');
        let segments = segments(path);
        if segments.len() > MAX_SEGMENTS {
            return Err(format!("its path has more than {MAX_SEGMENTS} segments"));
        }
        let (mut node, mut names) = (self, Vec::new());
        for (index, segment) in segments.iter().enumerate() {
            let greedy = segment.strip_prefix('{').and_then(|name| name.strip_suffix("+}"));
            if let Some(name) = greedy.filter(|_| index + 1 == segments.len()) {
                names.push(name.into());
                node.greedy_endpoints.push((operation, names));
                return Ok(());
            }
            let (mut texts, mut rest) = (Vec::new(), *segment);
            while let Some((text, after)) = rest.split_once('{') {
                let (name, after) =
                    after.split_once('}').ok_or("its path has a `{` with no `}`")?;
                texts.push(percent_decoded(text).into_owned());
                names.push(name.into());
                rest = after;
            }
            node = if texts.is_empty() {
                node.literals.entry(percent_decoded(rest).into()).or_default()
            } else {
                texts.push(percent_decoded(rest).into_owned());
                node.templates.entry(texts).or_default()
            };
        }
        node.endpoints.push((operation, names));
        Ok(())
    }

    /// Puts `{id}.json` before `{id}`. Call it once, after the last insertion.
    pub(super) fn sort(&mut self) {
        let literal_length = |texts: &Vec<String>| texts.iter().map(String::len).sum::<usize>();
        self.templates.sort_by(|a, _, b, _| literal_length(b).cmp(&literal_length(a)));
        self.literals.values_mut().chain(self.templates.values_mut()).for_each(Self::sort);
    }

    /// Visits the matches, best first. A slash more or less at the end is the last resort.
    pub(super) fn search<'a>(&'a self, path: &'a str, found: &mut Visitor<'a, '_>) -> bool {
        let mut segments: SmallVec<[_; 8]> =
            segments(path).into_iter().map(percent_decoded).collect();
        let mut values = Vec::new();
        if self.descend(&segments, &mut values, found) {
            return true;
        }
        match segments.last() {
            Some(last) if last.is_empty() => _ = segments.pop(),
            _ => segments.push("".into()),
        }
        self.descend(&segments, &mut values, found)
    }

    fn descend<'a>(
        &'a self,
        segments: &[Cow<'a, str>],
        values: &mut Vec<Cow<'a, str>>,
        found: &mut Visitor<'a, '_>,
    ) -> bool {
        let Some((segment, rest)) = segments.split_first() else {
            return found(&self.endpoints, values);
        };
        if self.literals.get(&**segment).is_some_and(|next| next.descend(rest, values, found)) {
            return true;
        }
        let before = values.len();
        for (texts, next) in &self.templates {
            let is_whole =
                texts.iter().all(String::is_empty) && texts.len() == 2 && !segment.is_empty();
            values.extend(is_whole.then(|| segment.clone()));
            if (is_whole || capture(texts, segment, values).is_some())
                && next.descend(rest, values, found)
            {
                return true;
            }
            values.truncate(before);
        }
        if self.greedy_endpoints.is_empty() || segment.is_empty() {
            return false;
        }
        values.push(segments.join("/").into());
        let stop = found(&self.greedy_endpoints, values);
        values.pop();
        stop
    }
}

fn segments(path: &str) -> SmallVec<[&str; 8]> {
    path.strip_prefix('/').unwrap_or(path).splitn(MAX_SEGMENTS + 1, '/').collect()
}

/// Adds what lies between the `texts` in `segment`. No value is empty.
fn capture<'a>(texts: &[String], segment: &str, values: &mut Vec<Cow<'a, str>>) -> Option<()> {
    let [first, between @ .., last] = texts else { return None };
    let mut rest = segment.strip_prefix(first)?.strip_suffix(last)?;
    for text in between {
        let least = rest.chars().next()?.len_utf8();
        let end = least + rest[least..].find(text)?;
        values.push(rest[..end].to_owned().into());
        rest = &rest[end + text.len()..];
    }
    values.push(rest.to_owned().into());
    (!rest.is_empty()).then_some(())
}
