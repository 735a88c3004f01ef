//! Finding the rules that match a request, in a time that does not grow with their number.

use foldhash::HashMap;
use http::HeaderName;
use http::request::Parts;
use smallvec::SmallVec;

use super::host::Host;
use super::index::{Id, PathIndex, Query};
use super::pattern::End;
use super::spelling::{each_reading, normalize};
use super::{HeaderTest, Match};

/// A list of [`Match`]es, ready to be searched. Collect one from an iterator.
///
/// Servers disagree on what `//login` or `/x/../login` means, so there are three questions to ask.
/// A limit applies if a request [`possibly`](Self::possibly) matches, a privilege only if it
/// [`surely`](Self::surely) does, and a route if it does [`exactly`](Self::exactly).
#[derive(Debug, Default)]
pub struct Matcher {
    rules: Vec<Match>,
    index: PathIndex,
    reads_path: bool,
    reads_last_slash: bool,
    reads_host: bool,
}

/// Places in the list that a [`Matcher`] was made from, in order.
#[derive(Clone, Debug, Default)]
pub struct Matches {
    ids: SmallVec<[Id; 8]>,
    taken: usize,
}

impl Matches {
    /// The next place, without taking it.
    #[inline]
    pub fn peek(&self) -> Option<usize> {
        self.ids.get(self.taken).map(|&id| id as usize)
    }

    #[inline]
    fn add(&mut self, id: Id) {
        if self.ids.last().is_none_or(|&last| last < id) {
            self.ids.push(id);
        } else if let Err(at) = self.ids.binary_search(&id) {
            self.ids.insert(at, id);
        }
    }
}

impl Iterator for Matches {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        self.peek().inspect(|_| self.taken += 1)
    }
}

impl FromIterator<Match> for Matcher {
    fn from_iter<I: IntoIterator<Item = Match>>(rules: I) -> Self {
        let rules: Vec<_> = rules.into_iter().collect();
        let mut sharers = HashMap::<_, usize>::default();
        for header in rules.iter().flat_map(|rule| &rule.headers) {
            *sharers.entry(identity(header)).or_default() += 1;
        }
        let mut index = PathIndex::default();
        for (id, rule) in (0..).zip(&rules) {
            let needed =
                rule.headers.iter().filter(|(_, test)| *test != HeaderTest::Present(false));
            index.insert(id, rule, needed.min_by_key(|header| sharers[&identity(header)]));
        }
        let reads_path = rules.iter().any(|rule| !rule.paths.is_empty());
        let reads_host = rules.iter().any(|rule| !rule.hosts.is_empty());
        let reads_last_slash =
            rules.iter().flat_map(|rule| &rule.paths).any(|path| path.end == End::Slash);
        Self { rules, index, reads_path, reads_last_slash, reads_host }
    }
}

/// Enough of a condition to count the rules that share it. Each is filed under its rarest.
fn identity((name, test): &(HeaderName, HeaderTest)) -> (&HeaderName, Option<&[u8]>) {
    let HeaderTest::OneOf(values) = test else { return (name, None) };
    (name, values.first().map(|value| value.0.as_bytes()))
}

impl Matcher {
    /// The matches that it was made from.
    pub fn rules(&self) -> &[Match] {
        &self.rules
    }

    /// The rules that match in any reading of the path and host, with or without a last slash.
    #[inline]
    pub fn possibly(&self, request: &Parts) -> Matches {
        let mut matches = Matches::default();
        self.each_reading(request, |path, host| self.find(request, path, host, true, &mut matches));
        matches
    }

    /// The rules that match the [normalised](normalize) path.
    #[inline]
    pub fn exactly(&self, request: &Parts) -> Matches {
        let mut matches = Matches::default();
        let host = if self.reads_host { Host::of(request) } else { Host::default() };
        self.find(request, &normalize(request.uri.path()), &host, false, &mut matches);
        matches
    }

    /// Whether some rule matches in every reading, the path as it was sent among them.
    #[inline]
    pub fn surely(&self, request: &Parts) -> bool {
        !self.rules.is_empty() && self.least(request, |first| first.is_some())
    }

    /// Ranks each reading by the first rule that it matches, and gives the least rank, so that no
    /// spelling gains anything.
    #[inline]
    pub fn least<T: Ord + Copy>(&self, request: &Parts, rank: impl Fn(Option<usize>) -> T) -> T {
        let mut least = None;
        self.each_reading(request, |path, host| {
            let slash_matters = self.reads_last_slash || path.ends_with('/');
            for ignore_last_slash in [false, true].into_iter().take(1 + usize::from(slash_matters))
            {
                let mut matches = Matches::default();
                self.find(request, path, host, ignore_last_slash, &mut matches);
                let rank = rank(matches.next());
                least = Some(least.map_or(rank, |least: T| least.min(rank)));
            }
        });
        least.unwrap_or_else(|| rank(None))
    }

    #[inline]
    fn each_reading(&self, request: &Parts, mut visit: impl FnMut(&str, &Host<'_>)) {
        let path = if self.reads_path { request.uri.path() } else { "" };
        let mut visit_host = |host: Host<'_>| each_reading(path, |path| visit(path, &host));
        if !self.reads_host || Host::all(request).map(&mut visit_host).count() == 0 {
            visit_host(Host::default());
        }
    }

    #[inline]
    fn find(
        &self,
        request: &Parts,
        path: &str,
        host: &Host<'_>,
        loosely: bool,
        matches: &mut Matches,
    ) {
        let query = Query { host, headers: &request.headers, ignore_last_slash: loosely };
        self.index.find(path, &query, &mut |ids| {
            let taken =
                ids.iter().filter(|&&id| self.rules[id as usize].takes(request, host, loosely));
            taken.for_each(|&id| matches.add(id));
        });
    }
}
