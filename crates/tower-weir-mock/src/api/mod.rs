//! A mock of what an API description says. A request is routed, checked and answered, in turn.

mod cache;
mod check;
mod coerce;
mod media;
mod prefer;
mod read;
mod respond;
mod router;
mod security;
mod state;
mod style;
mod xml;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderName, HeaderValue, Method, Response, StatusCode, header};
use tower_weir_config::{Match, Matcher};

use self::cache::Cache;
use self::media::MediaType;
use self::router::{Captures, Router};
use self::security::Credential;
pub(crate) use self::state::Store;
use self::style::Style;
use crate::builder::Options;
use crate::document::Documents;
use crate::escape::excerpt;
use crate::generate::TooLarge;
use crate::json::{Json, Map, Text};
use crate::mask::Masker;
use crate::problem::Problem;
use crate::schema::{Id, Schemas};
use crate::{MockError, distance, query};

const MAX_MATCHES: usize = 16;

pub(crate) struct Api {
    operations: Vec<Operation>,
    router: Router,
    schemas: Schemas,
    /// The paths of the `servers`, and an empty one, since a request may leave them out.
    bases: Vec<String>,
    /// The hosts of the `servers`, and the loopback ones.
    hosts: Matcher,
    cache: Cache,
    /// The headers, query parameters and cookies that security schemes name.
    api_key_names: Vec<Text>,
    collections: state::Collections,
    pub(crate) warnings: Vec<String>,
    /// Each file that is referred to, and why it is of no use, if so.
    pub(crate) files: HashMap<PathBuf, Option<String>>,
}

struct Operation {
    method: Method,
    base: Text,
    path: Text,
    parameters: Vec<Parameter>,
    body: Option<RequestBody>,
    /// Alternatives, each a list of what a request must all bring.
    security: Vec<Vec<Credential>>,
    /// The default one first.
    responses: Vec<ResponseSpec>,
}

struct Parameter {
    name: Text,
    location: Location,
    required: bool,
    schema: Id,
    style: Style,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Location {
    Path,
    Query,
    Header,
    Cookie,
}

impl Location {
    fn named(name: &str) -> Option<Self> {
        let all = [Self::Path, Self::Query, Self::Header, Self::Cookie];
        all.into_iter().find(|location| name.eq_ignore_ascii_case(location.name()))
    }

    fn name(self) -> &'static str {
        match self {
            Self::Path => "path",
            Self::Query => "query",
            Self::Header => "header",
            Self::Cookie => "cookie",
        }
    }
}

struct RequestBody {
    required: bool,
    content: Vec<Content>,
}

struct ResponseSpec {
    /// `200`, `4XX` or `default`.
    code: Text,
    headers: Vec<(HeaderName, Content)>,
    /// JSON first.
    content: Vec<Content>,
    /// Why it could not be read.
    flaw: Option<Text>,
}

/// One way to write a body or a header.
struct Content {
    media: MediaType,
    schema: Option<Id>,
    examples: Vec<(Text, Example)>,
    /// For a form, the fields that have a style of their own.
    field_styles: Arc<Map<Style>>,
    /// Set once its body has proved too large, which is costly to find out.
    too_large: OnceLock<TooLarge>,
}

enum Example {
    Value(Json),
    /// An `externalValue`, sent as it is.
    File(Bytes),
}

impl Content {
    fn new(media: &str, schema: Option<Id>, examples: Vec<(Text, Example)>) -> Self {
        Self {
            media: MediaType::new(&excerpt(media)),
            schema,
            examples,
            field_styles: Arc::default(),
            too_large: OnceLock::new(),
        }
    }
}

/// An operation whose method and path match a request, and the values of the path's parameters.
pub(crate) struct RouteMatch<'a> {
    operation: usize,
    captures: Captures<'a>,
}

impl Api {
    pub(crate) fn open(path: &Path, root: Option<&Path>) -> Result<Self, MockError> {
        read::read(Documents::open(path, root)?).map_err(|cause| MockError::in_file(path, cause))
    }

    /// Fails if a referenced file that was good in `earlier` is now broken. At the start that is only
    /// a warning, but at a reload it usually means a half-saved file.
    pub(crate) fn may_replace(&self, earlier: &Self) -> Result<(), MockError> {
        self.files.iter().try_for_each(|(path, flaw)| match (earlier.files.get(path), flaw) {
            (Some(None), Some(flaw)) => Err(MockError::in_file(path, format!("it {flaw}"))),
            _ => Ok(()),
        })
    }

    pub(crate) fn masker(&self) -> Masker<'_> {
        Masker(&self.api_key_names)
    }

    pub(crate) fn routes(&self) -> impl Iterator<Item = String> {
        self.operations.iter().map(Operation::title)
    }

    /// Whether to approve a preflight for this request. Other hosts keep their own CORS policy.
    pub(crate) fn approves(&self, asked: &Parts) -> bool {
        let is_own_host = self.hosts.surely(asked) || Match::host_of(asked).is_none();
        is_own_host && !self.matches(asked).is_empty()
    }

    /// The operations of the best path that has the method. There are several only if they
    /// differ in no more than their parameters.
    pub(crate) fn matches<'a>(&'a self, request: &'a Parts) -> Vec<RouteMatch<'a>> {
        let (method, mut matches) = (&request.method, Vec::new());
        self.search(request.uri.path(), &mut |operations, values| {
            let with = |method| {
                operations
                    .iter()
                    .filter(move |&&(index, _)| self.operations[index].method == method)
            };
            let method = if method == Method::HEAD && with(method).next().is_none() {
                &Method::GET
            } else {
                method
            };
            matches.extend(with(method).map(|(operation, names)| RouteMatch {
                operation: *operation,
                captures: names.iter().map(|name| &**name).zip(values.iter().cloned()).collect(),
            }));
            !matches.is_empty()
        });
        matches.sort_by_key(|target| self.operations[target.operation].marker_rank(request));
        matches.truncate(MAX_MATCHES);
        matches
    }

    fn search<'a>(&'a self, path: &'a str, found: &mut router::Visitor<'a, '_>) {
        let inside = self.bases.iter().filter_map(|base| strip_base(path, base));
        inside
            .filter(|rest| rest.is_empty() || rest.starts_with('/'))
            .any(|rest| self.router.search(rest, found));
    }

    /// Answers as the first of the operations that the request is valid for. `store` is there if the
    /// mock is stateful.
    pub(crate) fn answer(
        &self,
        first: &RouteMatch<'_>,
        others: &[RouteMatch<'_>],
        request: &Parts,
        body: &[u8],
        options: Options,
        store: Option<&Store>,
    ) -> Result<Response<Bytes>, Problem> {
        let needs_check = options.validate || !others.is_empty();
        let error = needs_check.then(|| self.check(first, request, body).err()).flatten();
        let fitting =
            others.iter().find(|other| error.is_some() && self.check(other, request, body).is_ok());
        let route = fitting.unwrap_or(first);
        if options.check_security
            && let Err(problem) =
                security::check(&self.operations[route.operation].security, request)
        {
            return Ok(self.described_error(route, request, problem));
        }
        if let Some(problem) = error.filter(|_| options.validate && fitting.is_none()) {
            return Err(problem);
        }
        match store {
            Some(store) => self.respond_from_store(store, route, request, body, options),
            None => self.respond(route, request, options),
        }
    }

    /// A 405, if the path is there for other methods.
    pub(crate) fn wrong_method(&self, request: &Parts) -> Option<Problem> {
        let mut methods = Vec::new();
        self.search(request.uri.path(), &mut |operations, _| {
            methods.extend(
                operations.iter().map(|(index, _)| self.operations[*index].method.as_str()),
            );
            false
        });
        methods.sort_unstable();
        methods.dedup();
        let allowed = Some(methods.join(", ")).filter(|allowed| !allowed.is_empty())?;
        let detail =
            format!("{} takes {allowed}, not {}", excerpt(request.uri.path()), request.method);
        let problem = Problem::new(StatusCode::METHOD_NOT_ALLOWED, detail);
        Some(problem.with_header(header::ALLOW, HeaderValue::try_from(allowed).ok()?))
    }

    /// The operation most like the request, and how far off it is.
    pub(crate) fn nearest(&self, request: &Parts) -> Option<(f64, String)> {
        let path = request.uri.path();
        let scored = self.operations.iter().map(|operation| {
            let path = path.strip_prefix(&*operation.base).unwrap_or(path);
            let other_method = f64::from(u8::from(operation.method != request.method));
            (distance::path_distance(&operation.path, path) + other_method / 4.0, operation)
        });
        let (distance, operation) = scored.min_by(|a, b| a.0.total_cmp(&b.0))?;
        Some((distance, operation.title()))
    }
}

impl Operation {
    /// A path such as `/files?upload` or `/#Action=Send` is first for a request with that query
    /// parameter or header, and last for any other.
    fn marker_rank(&self, request: &Parts) -> u8 {
        let Some((_, marker)) = self.path.split_once(['?', '#']) else { return 1 };
        let is_marked = form_urlencoded::parse(marker.as_bytes()).all(|(name, wanted)| {
            query::values(request, &name).any(|value| wanted.is_empty() || value == wanted)
                || request.headers.get(&*name).is_some_and(|value| value == &*wanted)
        });
        if is_marked { 0 } else { 2 }
    }

    fn title(&self) -> String {
        excerpt(&format!("{} {}{}", self.method, self.base, self.path))
    }
}

/// What follows `base` in `path`. A segment of the base that has a `{variable}` stands for any.
fn strip_base<'a>(path: &'a str, base: &str) -> Option<&'a str> {
    if !base.contains('{') {
        return path.strip_prefix(base);
    }
    base.split('/').skip(1).try_fold(path, |path, wanted| {
        let path = path.strip_prefix('/')?;
        let (segment, rest) = path.split_at(path.find('/').unwrap_or(path.len()));
        let fits = match (wanted.split_once('{'), wanted.rsplit_once('}')) {
            (Some((start, _)), Some((_, end))) => {
                segment.starts_with(start) && segment.ends_with(end)
            }
            _ => segment == wanted,
        };
        fits.then_some(rest)
    })
}
