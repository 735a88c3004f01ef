//! A mock of what an API description says. A request is routed, checked and answered, in turn.

mod answer;
mod cache;
mod check;
mod media;
mod prefer;
mod read;
mod router;
mod wire;
mod xml;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderName, HeaderValue, Method, Response, StatusCode, header};
use tower_weir_config::{Match, Matcher};

use self::cache::Cache;
use self::media::MediaType;
use self::router::{Captures, Router};
use crate::document::Documents;
use crate::escape::excerpt;
use crate::generate::TooLarge;
use crate::json::{Json, Text};
use crate::problem::Problem;
use crate::schema::{Id, Schemas};
use crate::{MockError, miss, query};

const MOST_TARGETS: usize = 16;

pub(crate) struct Api {
    operations: Vec<Operation>,
    router: Router,
    schemas: Schemas,
    /// The paths of the `servers`, longest first. A request may also leave them out.
    bases: Vec<String>,
    /// The hosts of the `servers`, and the loopback ones.
    hosts: Matcher,
    cache: Cache,
    pub(crate) warnings: Vec<String>,
    /// Each file that is referred to, and why it is of no use, if so.
    pub(crate) files: HashMap<PathBuf, Option<String>>,
}

/// How a description is served.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Manner {
    pub(crate) validate: bool,
    pub(crate) vary: bool,
}

struct Operation {
    method: Method,
    base: Text,
    path: Text,
    parameters: Vec<Parameter>,
    body: Option<RequestBody>,
    /// The usual one first.
    replies: Vec<Reply>,
}

struct Parameter {
    name: Text,
    location: Location,
    required: bool,
    schema: Id,
    /// What separates the items of a list, unless each is a parameter of its own.
    separator: Option<char>,
    /// Whether it comes as `;name=value` or `.value`.
    prefix: Option<char>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Location {
    Path,
    Query,
    Header,
    Cookie,
}

struct RequestBody {
    required: bool,
    content: Vec<Content>,
}

struct Reply {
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
    examples: Vec<(Text, Json)>,
    /// Set once its body has proved too large, which is costly to find out.
    too_large: OnceLock<TooLarge>,
}

impl Content {
    fn new(media: &str, schema: Option<Id>, examples: Vec<(Text, Json)>) -> Self {
        Self {
            media: MediaType::new(&excerpt(media)),
            schema,
            examples,
            too_large: OnceLock::new(),
        }
    }
}

/// An operation that a request may be for.
pub(crate) struct Target<'a> {
    operation: usize,
    captures: Captures<'a>,
}

impl Api {
    pub(crate) fn open(path: &Path, root: Option<&Path>) -> Result<Self, MockError> {
        read::read(Documents::open(path, root)?).map_err(|cause| MockError::in_file(path, cause))
    }

    /// Refuses to take over from `earlier` if a file that served it has since been broken.
    pub(crate) fn may_replace(&self, earlier: &Self) -> Result<(), MockError> {
        self.files.iter().try_for_each(|(path, flaw)| match (earlier.files.get(path), flaw) {
            (Some(None), Some(flaw)) => Err(MockError::in_file(path, format!("it {flaw}"))),
            _ => Ok(()),
        })
    }

    pub(crate) fn routes(&self) -> impl Iterator<Item = String> {
        self.operations.iter().map(Operation::title)
    }

    /// Whether to approve a preflight for this request. Other hosts keep their own CORS policy.
    pub(crate) fn approves(&self, asked: &Parts) -> bool {
        let is_own_host = self.hosts.surely(asked) || Match::host_of(asked).is_none();
        is_own_host && !self.targets(asked).is_empty()
    }

    /// The operations of the best path that has the method. There are several only if they
    /// differ in no more than their parameters.
    pub(crate) fn targets<'a>(&'a self, request: &'a Parts) -> Vec<Target<'a>> {
        let (method, mut targets) = (&request.method, Vec::new());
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
            targets.extend(with(method).map(|(operation, names)| Target {
                operation: *operation,
                captures: names.iter().map(|name| &**name).zip(values.iter().cloned()).collect(),
            }));
            !targets.is_empty()
        });
        targets.sort_by_key(|target| self.operations[target.operation].marker_rank(request));
        targets.truncate(MOST_TARGETS);
        targets
    }

    fn search<'a>(&'a self, path: &'a str, found: &mut router::Visitor<'a, '_>) {
        let inside = self.bases.iter().filter_map(|base| path.strip_prefix(base)).chain([path]);
        inside
            .filter(|rest| rest.is_empty() || rest.starts_with('/'))
            .any(|rest| self.router.search(rest, found));
    }

    /// Answers as the first target that the request fits.
    pub(crate) fn answer(
        &self,
        first: &Target<'_>,
        others: &[Target<'_>],
        request: &Parts,
        body: &[u8],
        manner: Manner,
    ) -> Result<Response<Bytes>, Problem> {
        if (manner.validate || !others.is_empty())
            && let Err(problem) = self.check(first, request, body)
        {
            if let Some(other) =
                others.iter().find(|other| self.check(other, request, body).is_ok())
            {
                return self.reply(other, request, manner);
            }
            if manner.validate {
                return Err(problem);
            }
        }
        self.reply(first, request, manner)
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
            (miss::path_distance(&operation.path, path) + other_method / 4.0, operation)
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
