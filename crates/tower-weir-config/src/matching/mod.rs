//! Which requests a rule, a route or an exemption is about.

mod case;
mod header;
mod host;
mod index;
mod matcher;
mod pattern;
mod readings;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::fmt::Display;
use std::str::FromStr;

use http::request::Parts;
use percent_encoding::percent_decode_str;
use tower_weir_core::BuildError;

use self::case::Case;
pub use self::header::HeaderTest;
use self::host::Host;
pub use self::host::HostPattern;
pub use self::matcher::{Matcher, Matches};
pub use self::pattern::{PathPattern, Prefix};
pub use self::readings::normalize;
use crate::{HeaderName, Method};

/// Conditions on a request. It must meet each kind that is given, and any one value of that kind.
/// Paths and prefixes count as one kind.
///
/// ```
/// # use tower_weir_config::Match;
/// let writes = Match::any().prefix("/api")?.method("POST")?.method("PUT")?;
/// # Ok::<(), tower_weir_core::BuildError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Match {
    paths: Vec<PathPattern>,
    methods: Vec<http::Method>,
    hosts: Vec<HostPattern>,
    headers: Vec<(http::HeaderName, HeaderTest)>,
}

/// The differences between a request and a rule that a server may overlook.
#[derive(Clone, Copy)]
struct Strictness {
    /// In the path and in the method.
    case: Case,
    ignore_trailing_slash: bool,
}

impl Strictness {
    /// As axum routes.
    const STRICT: Self = Self { case: Case::Sensitive, ignore_trailing_slash: false };
    /// As Express routes.
    const LOOSE: Self = Self { case: Case::Insensitive, ignore_trailing_slash: true };
}

fn parse<T: FromStr<Err: Display>>(setting: &'static str, text: &str) -> Result<T, BuildError> {
    text.parse().map_err(|problem: T::Err| BuildError::new(setting, problem.to_string()))
}

impl Match {
    /// Matches every request, until conditions are added.
    pub fn any() -> Self {
        Self::default()
    }

    /// Adds a path in axum's syntax.
    pub fn path(mut self, path: &str) -> Result<Self, BuildError> {
        self.paths.push(parse("path", path)?);
        Ok(self)
    }

    /// Adds a path and everything below it.
    pub fn prefix(mut self, prefix: &str) -> Result<Self, BuildError> {
        self.paths.push(parse::<Prefix>("prefix", prefix)?.0);
        Ok(self)
    }

    /// Adds a method. `GET` covers `HEAD`.
    pub fn method(mut self, method: impl AsRef<str>) -> Result<Self, BuildError> {
        self.methods.push(parse::<Method>("method", method.as_ref())?.0);
        Ok(self)
    }

    /// Adds a host, or `*.` and a domain.
    pub fn host(mut self, host: &str) -> Result<Self, BuildError> {
        self.hosts.push(parse("host", host)?);
        Ok(self)
    }

    /// Requires a header to have this value, or another that was added for the same name.
    pub fn header(mut self, name: &str, value: &str) -> Result<Self, BuildError> {
        let HeaderName(name) = parse("header", name)?;
        let mut values = vec![parse("header", value)?];
        if let Some(at) = self.headers.iter().position(|(earlier, _)| *earlier == name)
            && let (_, HeaderTest::OneOf(earlier)) = self.headers.remove(at)
        {
            values.extend_from_slice(&earlier);
        }
        self.headers.push((name, HeaderTest::OneOf(values.into_iter().collect())));
        Ok(self)
    }

    pub(crate) fn of_table(
        paths: &[PathPattern],
        prefixes: &[Prefix],
        methods: &[Method],
        hosts: &[HostPattern],
        headers: &[(http::HeaderName, HeaderTest)],
    ) -> Self {
        Self {
            paths: paths.iter().chain(prefixes.iter().map(|prefix| &prefix.0)).cloned().collect(),
            methods: methods.iter().map(|method| method.0.clone()).collect(),
            hosts: hosts.to_vec(),
            headers: headers.to_vec(),
        }
    }

    /// Its paths, then its prefixes.
    #[doc(hidden)]
    pub fn patterns(&self) -> &[PathPattern] {
        &self.paths
    }

    /// The first of its paths and prefixes that the request's path can be read as.
    #[doc(hidden)]
    pub fn pattern_of(&self, path: &str) -> Option<&PathPattern> {
        let mut found = None;
        readings::each_reading(path, |reading| {
            let matches = |ours: &&PathPattern| ours.matches(reading, Strictness::LOOSE);
            found = found.or_else(|| self.paths.iter().find(matches));
        });
        found
    }

    /// The decoded value of `{name}` in the request's path.
    #[doc(hidden)]
    pub fn param<'a>(&self, path: &'a str, name: &str) -> Option<Cow<'a, str>> {
        self.param_as_read(path, name).or_else(|| {
            let mut found = None;
            readings::each_reading(path, |reading| {
                let value = || self.param_as_read(reading, name).map(Cow::into_owned);
                found = found.take().or_else(value);
            });
            found.map(Cow::Owned)
        })
    }

    fn param_as_read<'a>(&self, reading: &'a str, name: &str) -> Option<Cow<'a, str>> {
        let value = self.paths.iter().find_map(|pattern| pattern.param(reading, name))?;
        Some(percent_decode_str(value).decode_utf8_lossy())
    }

    /// [`param`](Self::param), unless the path's readings give different values. A key that the app
    /// may read differently counts as missing.
    #[doc(hidden)]
    pub fn agreed_param<'a>(&self, path: &'a str, name: &str) -> Option<Cow<'a, str>> {
        let value = self.param(path, name)?;
        let mut agreed = true;
        readings::each_reading(path, |reading| {
            agreed &= self.param_as_read(reading, name).is_none_or(|other| other == value);
        });
        agreed.then_some(value)
    }

    /// The host that the request is for, in lower case and without its port, unless it names two.
    #[doc(hidden)]
    pub fn host_of(request: &Parts) -> Option<Cow<'_, str>> {
        let mut names = Host::all(request).map(|host| host.name);
        names.next().filter(|first| !first.is_empty() && names.all(|other| other == *first))
    }

    /// The conditions that keep [`Matcher::exactly`] from matching the request, in words.
    #[doc(hidden)]
    pub fn misses(&self, request: &Parts) -> Vec<String> {
        fn one_of(what: &str, values: &[impl Display]) -> String {
            let values: Vec<_> = values.iter().map(ToString::to_string).collect();
            format!("the {what} is not {}", values.join(" or "))
        }
        let path = normalize(request.uri.path());
        let mut misses = Vec::new();
        if !self.matches_path(&path, Strictness::STRICT) {
            misses.push(one_of("path", &self.paths));
        }
        if !self.matches_method(&request.method) {
            misses.push(one_of("method", &self.methods));
        }
        if !self.matches_host(&Host::of(request)) {
            misses.push(one_of("host", &self.hosts));
        }
        // The wanted values stay out, as they may be secrets.
        let failed =
            self.headers.iter().filter(|(name, test)| !test.passes(name, &request.headers));
        misses.extend(failed.map(|(name, _)| format!("the header {name} does not match")));
        misses
    }

    /// Whether this matches every request that `other` does.
    #[doc(hidden)]
    pub fn covers(&self, other: &Self) -> bool {
        fn each<T>(ours: &[T], theirs: &[T], covered: impl FnMut(&T) -> bool) -> bool {
            ours.is_empty() || (!theirs.is_empty() && theirs.iter().all(covered))
        }
        let any_path = self
            .paths
            .iter()
            .any(|ours| ours.segments.is_empty() && ours.end == pattern::End::Anything);
        let path = |theirs: &_| self.paths.iter().any(|ours| ours.covers(theirs));
        let host = |theirs: &_| self.hosts.iter().any(|ours| ours.covers(theirs));
        (any_path || each(&self.paths, &other.paths, path))
            && each(&self.methods, &other.methods, |theirs| self.matches_method(theirs))
            && each(&self.hosts, &other.hosts, host)
            && self.headers.iter().all(|(name, ours)| {
                other.headers.iter().any(|(same, theirs)| same == name && ours.covers(theirs))
            })
    }

    fn matches_path(&self, path: &str, strictness: Strictness) -> bool {
        any_or_none(&self.paths, |pattern| pattern.matches(path, strictness))
    }

    #[inline]
    fn matches_method(&self, method: &http::Method) -> bool {
        any_or_none(&self.methods, |listed| {
            listed == method || (listed, method) == (&http::Method::GET, &http::Method::HEAD)
        })
    }

    #[inline]
    fn matches_host(&self, host: &Host<'_>) -> bool {
        any_or_none(&self.hosts, |pattern| pattern.matches(host))
    }

    /// Checks everything but the path. Some frameworks take `post` for `POST`.
    #[inline]
    fn matches_all_but_path(&self, request: &Parts, host: &Host<'_>, case: Case) -> bool {
        let sent = request.method.as_str();
        let in_capitals = || {
            let respelled = case == Case::Insensitive && has_lowercase(sent);
            respelled
                && sent
                    .to_ascii_uppercase()
                    .parse()
                    .is_ok_and(|method| self.matches_method(&method))
        };
        (self.matches_method(&request.method) || in_capitals())
            && self.matches_host(host)
            && self.headers.iter().all(|(name, test)| test.passes(name, &request.headers))
    }
}

#[inline]
fn has_lowercase(method: &str) -> bool {
    method.bytes().any(|byte| byte.is_ascii_lowercase())
}

#[inline]
fn any_or_none<T>(values: &[T], matches: impl FnMut(&T) -> bool) -> bool {
    values.is_empty() || values.iter().any(matches)
}
