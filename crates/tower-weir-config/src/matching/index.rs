//! An index of rules: a trie of path segments, whose nodes are indexed by host and then by one
//! header. A lookup gives candidates, which the caller checks in full.

use foldhash::HashMap;
use http::{HeaderMap, HeaderName};

use super::case::fold;
use super::host::Host;
use super::pattern::{End, Segment, next_segment, split_affixes};
use super::{HeaderTest, Match};

/// A rule's place in the list that the index was made from.
pub(super) type Id = u32;

/// What is looked up, besides the path.
pub(super) struct Query<'a> {
    pub(super) host: &'a Host<'a>,
    pub(super) headers: &'a HeaderMap,
    pub(super) ignore_trailing_slash: bool,
}

/// A node of the trie. Its keys are in lower case, so that one lookup serves both kinds of server.
#[derive(Debug, Default)]
pub(super) struct PathIndex {
    literals: HashMap<Box<str>, PathIndex>,
    /// The child for a parameter that is a whole segment.
    param: Option<Box<PathIndex>>,
    /// The children for parameters with text around them, as in `v{n}.json`.
    affixed: Vec<AffixGroup>,
    // The rules whose patterns end at this node, by their `End`.
    here: Option<Box<HostIndex>>,
    with_slash: Option<Box<HostIndex>>,
    below: Option<Box<HostIndex>>,
    here_or_below: Option<Box<HostIndex>>,
}

/// Parameters whose affixes have the same lengths, so that a segment splits in only one way.
#[derive(Debug, Default)]
struct AffixGroup {
    lengths: (usize, usize),
    by_prefix_then_suffix: HashMap<Box<str>, HashMap<Box<str>, PathIndex>>,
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

/// The header condition under which a rule is indexed, if it has one.
type IndexedHeader<'a> = Option<&'a (HeaderName, HeaderTest)>;

impl PathIndex {
    pub(super) fn insert(&mut self, id: Id, rule: &Match, header: IndexedHeader<'_>) {
        // A rule is entered once for each path, host and header value. Where two of those lists are
        // long, one is left out of the index, or the index would grow with their product.
        const MAX_COPIES: usize = 16;
        let copies = rule.paths.len().max(1);
        let by_host = copies.min(rule.hosts.len()) <= MAX_COPIES;
        let copies = if by_host { copies * rule.hosts.len().max(1) } else { copies };
        let header = header.filter(|(_, test)| match test {
            HeaderTest::OneOf(values) => copies.min(values.len()) <= MAX_COPIES,
            HeaderTest::Present(_) => true,
        });
        let add_to = |slot: &mut Option<Box<HostIndex>>| {
            let index = slot.get_or_insert_default();
            if rule.hosts.is_empty() || !by_host {
                return index.any.insert(id, header);
            }
            for host in &rule.hosts {
                index.named.entry(host.name.as_str().into()).or_default().insert(id, header);
            }
        };
        if rule.paths.is_empty() {
            add_to(&mut self.here_or_below);
        }
        for pattern in &rule.paths {
            let node = pattern.segments.iter().fold(&mut *self, Self::child);
            add_to(match pattern.end {
                End::Nothing => &mut node.here,
                End::Slash => &mut node.with_slash,
                End::Rest(_) => &mut node.below,
                End::Anything => &mut node.here_or_below,
            });
        }
    }

    fn child(&mut self, segment: &Segment) -> &mut Self {
        let key = |text: &str| fold(text, |folded| Box::<str>::from(folded));
        let around = match segment {
            Segment::Literal(text) => return self.literals.entry(key(text)).or_default(),
            Segment::Param { around, .. } => around,
        };
        let lengths = (around.prefix.len(), around.suffix.len());
        if lengths == (0, 0) {
            return self.param.get_or_insert_default();
        }
        let at = self.affixed.iter().position(|group| group.lengths == lengths);
        let at = at.unwrap_or_else(|| {
            self.affixed.push(AffixGroup { lengths, ..AffixGroup::default() });
            self.affixed.len() - 1
        });
        let by_suffix = self.affixed[at].by_prefix_then_suffix.entry(key(&around.prefix));
        by_suffix.or_default().entry(key(&around.suffix)).or_default()
    }

    /// Gives every rule that matches `path`, which is in lower case, and whose other conditions
    /// may. Each slice is in order, and a rule may be in several.
    pub(super) fn find(&self, path: &str, query: &Query<'_>, found: &mut impl FnMut(&[Id])) {
        let mut look_in = |index: &Option<Box<HostIndex>>, applies: bool| {
            if applies && let Some(index) = index {
                index.find(query, found);
            }
        };
        look_in(&self.here_or_below, true);
        if path.len() <= 1 {
            look_in(&self.here, query.ignore_trailing_slash || path.is_empty());
            return look_in(&self.with_slash, query.ignore_trailing_slash || path == "/");
        }
        look_in(&self.below, true);
        if self.literals.is_empty() && self.param.is_none() && self.affixed.is_empty() {
            return;
        }
        let Some((segment, rest)) = next_segment(path) else { return };
        if let Some(child) = self.literals.get(segment) {
            child.find(rest, query, found);
        }
        if let Some(child) = self.param.as_ref().filter(|_| !segment.is_empty()) {
            child.find(rest, query, found);
        }
        for child in self.affixed.iter().filter_map(|group| group.child(segment)) {
            child.find(rest, query, found);
        }
    }
}

impl AffixGroup {
    fn child(&self, segment: &str) -> Option<&PathIndex> {
        let (prefix, _, suffix) = split_affixes(segment, self.lengths.0, self.lengths.1)?;
        self.by_prefix_then_suffix.get(prefix)?.get(suffix)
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
    fn insert(&mut self, id: Id, header: IndexedHeader<'_>) {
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
                if let Some(index) = self.named.get(name) {
                    look_in(index, line);
                }
            }
        }
    }
}
