//! Finding the rules that match a request, in a time that does not grow with their number.

use foldhash::HashMap;
use http::HeaderName;
use http::request::Parts;
use smallvec::SmallVec;

use super::case::{self, Case};
use super::host::Host;
use super::index::{Id, PathIndex, Query};
use super::pattern::{End, PathPattern};
use super::readings::{each_reading, normalize};
use super::{HeaderTest, HostPattern, Match, Strictness, has_lowercase};

/// A list of [`Match`]es, ready to be searched. Collect one from an iterator.
///
/// Servers disagree on what `//login`, `/Login` or `/x/../login` means, so there are three questions to ask.
/// A limit applies if a request [`possibly`](Self::possibly) matches, a privilege only if it
/// [`surely`](Self::surely) does, and a route if it does [`exactly`](Self::exactly).
#[derive(Debug, Default)]
pub struct Matcher {
    rules: Vec<Match>,
    index: PathIndex,
    // What any rule has, so that a lookup can skip what no rule asks about.
    has_paths: bool,
    has_hosts: bool,
    has_trailing_slashes: bool,
    has_capitals: bool,
}

/// The indexes of the rules that match, in the order of the list that made the [`Matcher`].
#[derive(Clone, Debug, Default)]
pub struct Matches {
    ids: SmallVec<[Id; 8]>,
    taken: usize,
}

impl Matches {
    /// The next index, without taking it.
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
        let next = self.peek()?;
        self.taken += 1;
        Some(next)
    }
}

impl FromIterator<Match> for Matcher {
    fn from_iter<I: IntoIterator<Item = Match>>(rules: I) -> Self {
        let rules: Vec<_> = rules.into_iter().collect();
        let mut counts = HashMap::<_, usize>::default();
        for header in rules.iter().flat_map(|rule| &rule.headers) {
            *counts.entry(identity(header)).or_default() += 1;
        }
        let mut index = PathIndex::default();
        for (id, rule) in (0..).zip(&rules) {
            let needed =
                rule.headers.iter().filter(|(_, test)| *test != HeaderTest::Present(false));
            index.insert(id, rule, needed.min_by_key(|header| counts[&identity(header)]));
        }
        let paths = || rules.iter().flat_map(|rule| &rule.paths);
        Self {
            index,
            has_paths: paths().next().is_some(),
            has_hosts: rules.iter().any(|rule| !rule.hosts.is_empty()),
            has_trailing_slashes: paths().any(|path| path.end == End::Slash),
            has_capitals: paths().any(|path| case::may_have_capitals(&path.example())),
            rules,
        }
    }
}

/// Enough of a header condition to count the rules that share it. A rule is indexed by its rarest.
fn identity((name, test): &(HeaderName, HeaderTest)) -> (&HeaderName, Option<&[u8]>) {
    let HeaderTest::OneOf(values) = test else { return (name, None) };
    (name, values.first().map(|value| value.0.as_bytes()))
}

impl Matcher {
    /// The matches that it was made from.
    pub fn rules(&self) -> &[Match] {
        &self.rules
    }

    /// The rules that match in any reading of the path and host, in any letter case, and with or
    /// without a trailing slash.
    #[inline]
    pub fn possibly(&self, request: &Parts) -> Matches {
        let mut matches = Matches::default();
        self.each_reading(request, |path, host| {
            self.find(request, path, host, Strictness::LOOSE, &mut matches);
        });
        matches
    }

    /// The rules that match the [normalised](normalize) path.
    #[inline]
    pub fn exactly(&self, request: &Parts) -> Matches {
        let mut matches = Matches::default();
        let host = if self.has_hosts { Host::of(request) } else { Host::default() };
        self.find(request, &normalize(request.uri.path()), &host, Strictness::STRICT, &mut matches);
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
            let slash_matters = self.has_trailing_slashes || path.ends_with('/');
            let case_matters = self.has_capitals
                || case::may_have_capitals(path)
                || has_lowercase(request.method.as_str());
            // The lenient way of matching is tried only where it could give another result.
            for &case in &[Case::Sensitive, Case::Insensitive][..=usize::from(case_matters)] {
                for &ignore_trailing_slash in &[false, true][..=usize::from(slash_matters)] {
                    let mut matches = Matches::default();
                    let strictness = Strictness { case, ignore_trailing_slash };
                    self.find(request, path, host, strictness, &mut matches);
                    let rank = rank(matches.next());
                    least = Some(least.map_or(rank, |least: T| least.min(rank)));
                }
            }
        });
        least.unwrap_or_else(|| rank(None))
    }

    /// Where the first match wins: each rule that can never win, with an earlier one that matches
    /// all its requests. Only rules for which `always_wins` is true can shadow another.
    pub fn shadowed(
        &self,
        always_wins: impl Fn(usize) -> bool,
    ) -> impl Iterator<Item = (usize, usize)> {
        self.rules.iter().enumerate().filter_map(move |(at, rule)| {
            // A rule that matches all of its requests matches any one, so the index can find it.
            let path = rule.paths.first().map(PathPattern::example).unwrap_or_default();
            let host = rule.hosts.first().map(HostPattern::example).unwrap_or_default();
            let headers = rule.headers.iter();
            let headers = headers.filter_map(|(name, test)| Some((name.clone(), test.example()?)));
            let query =
                Query { host: &host, headers: &headers.collect(), ignore_trailing_slash: false };
            let mut first = at;
            case::fold(&path, |path| {
                self.index.find(path, &query, &mut |ids| {
                    let mut earlier =
                        ids.iter().map(|&id| id as usize).take_while(|&id| id < first);
                    let found = earlier.find(|&id| always_wins(id) && self.rules[id].covers(rule));
                    first = found.unwrap_or(first);
                });
            });
            (first < at).then_some((at, first))
        })
    }

    #[inline]
    fn each_reading(&self, request: &Parts, mut visit: impl FnMut(&str, &Host<'_>)) {
        let path = if self.has_paths { request.uri.path() } else { "" };
        let mut visit_host = |host: Host<'_>| each_reading(path, |path| visit(path, &host));
        if !self.has_hosts || Host::all(request).map(&mut visit_host).count() == 0 {
            visit_host(Host::default());
        }
    }

    #[inline]
    fn find(
        &self,
        request: &Parts,
        path: &str,
        host: &Host<'_>,
        strictness: Strictness,
        matches: &mut Matches,
    ) {
        let Strictness { case, ignore_trailing_slash } = strictness;
        let query = Query { host, headers: &request.headers, ignore_trailing_slash };
        // The index ignores letter case.
        let recheck_path =
            case == Case::Sensitive && (self.has_capitals || case::may_have_capitals(path));
        case::fold(path, |folded| {
            self.index.find(folded, &query, &mut |ids| {
                for &id in ids {
                    let rule = &self.rules[id as usize];
                    if rule.matches_all_but_path(request, host, case)
                        && (!recheck_path || rule.matches_path(path, strictness))
                    {
                        matches.add(id);
                    }
                }
            });
        });
    }
}
