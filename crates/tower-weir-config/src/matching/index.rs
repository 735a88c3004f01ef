//! Rules filed by path, then host, then one header, so that a request meets only likely ones.

use foldhash::HashMap;
use http::{HeaderMap, HeaderName};

use super::host::Host;
use super::pattern::{Affixes, End, Segment, next_segment};
use super::{HeaderTest, Match};

/// A rule's place in the list that the index was made from.
pub(super) type Id = u32;

/// What is looked up, besides the path.
pub(super) struct Query<'a> {
    pub(super) host: &'a Host<'a>,
    pub(super) headers: &'a HeaderMap,
    pub(super) ignore_last_slash: bool,
}

/// A tree of path segments.
#[derive(Debug, Default)]
pub(super) struct PathIndex {
    literals: HashMap<Box<str>, PathIndex>,
    params: Vec<(Affixes, PathIndex)>,
    here: Option<Box<HostIndex>>,
    with_slash: Option<Box<HostIndex>>,
    below: Option<Box<HostIndex>>,
    here_or_below: Option<Box<HostIndex>>,
}

#[derive(Debug, Default)]
struct HostIndex {
    any: HeaderIndex,
    named: HashMap<Box<str>, HeaderIndex>,
}

#[derive(Debug, Default)]
struct HeaderIndex {
    any: Vec<Id>,
    named: HashMap<HeaderName, ValueIndex>,
}

#[derive(Debug, Default)]
struct ValueIndex {
    any: Vec<Id>,
    exact: HashMap<Box<[u8]>, Vec<Id>>,
}

/// The header that a rule is filed under, if it needs one.
pub(super) type Filing<'a> = Option<&'a (HeaderName, HeaderTest)>;

impl PathIndex {
    pub(super) fn insert(&mut self, id: Id, rule: &Match, header: Filing<'_>) {
        // Many paths times many hosts or values would make the index outgrow the file.
        const MAX_COPIES: usize = 16;
        let copies = rule.paths.len().max(1);
        let by_host = copies.min(rule.hosts.len()) <= MAX_COPIES;
        let copies = if by_host { copies * rule.hosts.len().max(1) } else { copies };
        let header = header.filter(|(_, test)| match test {
            HeaderTest::OneOf(values) => copies.min(values.len()) <= MAX_COPIES,
            HeaderTest::Present(_) => true,
        });
        let file = |slot: &mut Option<Box<HostIndex>>| {
            let index = slot.get_or_insert_default();
            if rule.hosts.is_empty() || !by_host {
                return index.any.insert(id, header);
            }
            for host in &rule.hosts {
                index.named.entry(host.name.as_str().into()).or_default().insert(id, header);
            }
        };
        if rule.paths.is_empty() {
            file(&mut self.here_or_below);
        }
        for pattern in &rule.paths {
            let node = pattern.segments.iter().fold(&mut *self, Self::child);
            file(match pattern.end {
                End::Nothing => &mut node.here,
                End::Slash => &mut node.with_slash,
                End::Rest(_) => &mut node.below,
                End::Anything => &mut node.here_or_below,
            });
        }
    }

    fn child(&mut self, segment: &Segment) -> &mut Self {
        match segment {
            Segment::Literal(text) => self.literals.entry(text.as_str().into()).or_default(),
            Segment::Param { around, .. } => {
                let known = self.params.iter().position(|(known, _)| known == around);
                let at = known.unwrap_or_else(|| {
                    self.params.push((around.clone(), Self::default()));
                    self.params.len() - 1
                });
                &mut self.params[at].1
            }
        }
    }

    /// Gives every rule whose path matches and whose other conditions may, perhaps more than once.
    pub(super) fn find(&self, path: &str, query: &Query<'_>, found: &mut impl FnMut(&[Id])) {
        let mut look_in = |index: &Option<Box<HostIndex>>, applies: bool| {
            if applies && let Some(index) = index {
                index.find(query, found);
            }
        };
        look_in(&self.here_or_below, true);
        if path.len() <= 1 {
            look_in(&self.here, query.ignore_last_slash || path.is_empty());
            return look_in(&self.with_slash, query.ignore_last_slash || path == "/");
        }
        look_in(&self.below, true);
        if self.literals.is_empty() && self.params.is_empty() {
            return;
        }
        let Some((segment, rest)) = next_segment(path) else { return };
        if let Some(child) = self.literals.get(segment) {
            child.find(rest, query, found);
        }
        for (around, child) in &self.params {
            if around.strip(segment).is_some() {
                child.find(rest, query, found);
            }
        }
    }
}

impl HostIndex {
    #[inline]
    fn find(&self, query: &Query<'_>, found: &mut impl FnMut(&[Id])) {
        self.any.find(query.headers, found);
        if !self.named.is_empty() {
            let indexes = query.host.names().filter_map(|name| self.named.get(name));
            indexes.for_each(|index| index.find(query.headers, found));
        }
    }
}

impl HeaderIndex {
    fn insert(&mut self, id: Id, header: Filing<'_>) {
        let Some((name, test)) = header else { return self.any.push(id) };
        let index = self.named.entry(name.clone()).or_default();
        let HeaderTest::OneOf(values) = test else { return index.any.push(id) };
        for value in values.iter() {
            index.exact.entry(value.0.as_bytes().into()).or_default().push(id);
        }
    }

    #[inline]
    fn find(&self, headers: &HeaderMap, found: &mut impl FnMut(&[Id])) {
        found(&self.any);
        if !self.named.is_empty() {
            self.find_by_header(headers, found);
        }
    }

    fn find_by_header(&self, headers: &HeaderMap, found: &mut impl FnMut(&[Id])) {
        let mut look_in = |index: &ValueIndex, line: &http::HeaderValue| {
            found(&index.any);
            found(index.exact.get(line.as_bytes().trim_ascii()).map_or(&[], Vec::as_slice));
        };
        if self.named.len() <= headers.len() {
            for (name, index) in &self.named {
                headers.get_all(name).iter().for_each(|line| look_in(index, line));
            }
        } else {
            for (name, line) in headers {
                self.named.get(name).into_iter().for_each(|index| look_in(index, line));
            }
        }
    }
}
