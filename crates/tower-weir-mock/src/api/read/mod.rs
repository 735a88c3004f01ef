//! Operations read from Swagger 2.0 and OpenAPI 3. A flaw in one becomes a warning.

mod parameter;
mod servers;
mod swagger;

use http::{HeaderName, Method};
use indexmap::IndexSet;

use self::servers::Servers;
use super::answer::status_of;
use super::{Api, Cache, Content, Operation, Reply, RequestBody, Router};
use crate::document::{Documents, Node};
use crate::escape::excerpt;
use crate::json::{Json, Text};
use crate::schema::{Compiler, Id};

const METHODS: [&str; 9] =
    ["get", "put", "post", "delete", "options", "head", "patch", "trace", "query"];
/// Headers that belong to the transport, the body or CORS, and not to the description.
const RESERVED_HEADERS: [&str; 10] = [
    "access-control-allow-origin",
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "date",
    "keep-alive",
    "trailer",
    "transfer-encoding",
    "upgrade",
];
const MOST_HEADERS: usize = 64;
const MOST_OPERATIONS: usize = 100_000;

struct Reader {
    documents: Documents,
    compiler: Compiler,
    main: Node,
    is_swagger: bool,
    servers: Servers,
    router: Router,
    operations: Vec<Operation>,
    /// The flaws of the operation being read.
    flaws: Vec<String>,
    warnings: IndexSet<String>,
}

pub(super) fn read(documents: Documents) -> Result<Api, String> {
    let main = documents.main();
    let version =
        main.field("openapi").or(main.field("swagger")).map(|version| version.value.to_text());
    let version = version.ok_or_else(|| not_a_description(&main.value))?;
    if !version.starts_with(['2', '3']) {
        return Err(format!("version {} is not OpenAPI 3 or Swagger 2.0", excerpt(&version)));
    }
    let is_swagger = version.starts_with('2');
    let mut reader = Reader {
        documents,
        compiler: Compiler::new(is_swagger || version.starts_with("3.0") || &*version == "3"),
        main,
        is_swagger,
        servers: Servers::default(),
        router: Router::default(),
        operations: Vec::new(),
        flaws: Vec::new(),
        warnings: IndexSet::new(),
    };
    reader.paths()?;
    reader.finish()
}

/// Shows how the file starts, as a stray comment or a no-break space there is the usual cause.
fn not_a_description(document: &Json) -> String {
    let first_key = document.fields().next().map(|(key, _)| &**key);
    let start =
        first_key.or(document.as_str()).map(|start| start.chars().take(40).collect::<String>());
    let start = start.map_or_else(String::new, |start| format!("; it starts with {start:?}"));
    format!("not an API description: it has no `openapi` or `swagger` field{start}")
}

impl Reader {
    fn paths(&mut self) -> Result<(), String> {
        let main = self.main.clone();
        let base = self.base(&main).unwrap_or_default();
        let paths = self.documents.resolve(main.field("paths").unwrap_or_default())?;
        for (path, item) in paths.value.fields().filter(|(path, _)| !path.starts_with("x-")) {
            let path: Text =
                if path.starts_with('/') { path.clone() } else { format!("/{path}").into() };
            let item = self.object(paths.with(item), "the path").unwrap_or_default();
            self.warn(&excerpt(&path));
            let base = self.base(&item).unwrap_or_else(|| base.clone());
            for (key, source) in item.value.fields() {
                self.documents.count(1 + path.len() / 64)?;
                let is_method = METHODS.iter().any(|method| key.eq_ignore_ascii_case(method));
                if let Some(method) = is_method.then(|| key.to_uppercase().parse().ok()).flatten() {
                    self.operation(method, &base, &path, &item, item.with(source));
                }
            }
            if self.operations.len() > MOST_OPERATIONS {
                return Err(format!("it has more operations than the limit of {MOST_OPERATIONS}"));
            }
        }
        self.documents.count(0)
    }

    fn finish(mut self) -> Result<Api, String> {
        let schemas = self.compiler.finish(&mut self.documents)?;
        for operation in &self.operations {
            let replies = operation.replies.iter().flat_map(|reply| {
                reply.content.iter().chain(reply.headers.iter().map(|(_, content)| content))
            });
            let contents = operation.body.iter().flat_map(|body| &body.content).chain(replies);
            let parameters = operation.parameters.iter().map(|parameter| parameter.schema);
            let ids = contents.filter_map(|content| content.schema).chain(parameters);
            let flaws = ids.filter_map(|id| schemas[id].flaw.as_ref());
            self.warnings.extend(flaws.map(|flaw| format!("{}: {flaw}", operation.title())));
        }
        if self.operations.is_empty() {
            let cause =
                self.warnings.first().map_or("it has nothing under `paths`", String::as_str);
            return Err(format!("there is no operation to serve: {cause}"));
        }
        self.router.sort();
        Ok(Api {
            operations: self.operations,
            router: self.router,
            schemas,
            bases: self.servers.bases(),
            hosts: self.servers.hosts(),
            cache: Cache::default(),
            warnings: self.warnings.into_iter().collect(),
            files: self.documents.flaws_by_path(),
        })
    }

    fn warn(&mut self, subject: &str) {
        self.warnings.extend(self.flaws.drain(..).map(|flaw| format!("{subject}: {flaw}")));
    }

    /// What `node` is or refers to, which has to be an object.
    fn object(&mut self, node: Node, what: &str) -> Result<Node, Text> {
        let flaw = match self.documents.resolve(node) {
            Ok(node) if node.value.as_object().is_some() || node.value.is_null() => {
                return Ok(node);
            }
            Ok(node) => format!("{what} is {}, not an object", node.value.excerpt()),
            Err(flaw) => flaw,
        };
        let shared = flaw.as_str().into();
        self.flaws.push(flaw);
        Err(shared)
    }

    /// Whether the limit on a description's parts leaves room for one more.
    fn has_room(&mut self) -> bool {
        self.documents.count(1).is_ok()
    }

    fn operation(&mut self, method: Method, base: &Text, path: &Text, item: &Node, source: Node) {
        let source = self.object(source, "the operation");
        let is_readable = source.is_ok();
        let source = source.unwrap_or_default();
        let declared = self.declared_parameters(item, &source);
        let operation = Operation {
            method,
            base: self.base(&source).unwrap_or_else(|| base.clone()),
            path: path.clone(),
            parameters: declared.iter().filter_map(|node| self.parameter(node, path)).collect(),
            body: if self.is_swagger {
                self.swagger_body(&source, &declared)
            } else {
                self.body(&source)
            },
            replies: if is_readable { self.replies(&source) } else { Vec::new() },
        };
        let routed = is_readable.then(|| self.router.insert(path, self.operations.len()));
        self.flaws.extend(routed.clone().and_then(Result::err));
        self.warn(&operation.title());
        if routed == Some(Ok(())) {
            self.operations.push(operation);
        }
    }

    fn body(&mut self, source: &Node) -> Option<RequestBody> {
        let body = self.object(source.field("requestBody")?, "`requestBody`").ok()?;
        Some(RequestBody {
            required: body.value.get("required").is_true(),
            content: self.contents(&body),
        })
    }

    fn replies(&mut self, source: &Node) -> Vec<Reply> {
        let responses = self
            .object(source.field("responses").unwrap_or_default(), "`responses`")
            .unwrap_or_default();
        let mut replies = Vec::new();
        for (code, node) in responses.value.fields() {
            if !self.has_room() {
                break;
            } else if status_of(code).is_some() || code.eq_ignore_ascii_case("default") {
                replies.push(self.reply(code, responses.with(node), source));
            } else if !code.starts_with("x-") && !code.starts_with('1') {
                self.flaws.push(format!("`{}` is not a status code", excerpt(code)));
            }
        }
        // A success if there is one. With only errors beside it, `default` is the success.
        replies.sort_by_key(|reply| match status_of(&reply.code).map(|status| status.as_u16()) {
            Some(status @ ..400) => status,
            None => 400,
            Some(status) => status + 1,
        });
        if responses.value.fields().next().is_none() {
            self.flaws.push("it has no responses".to_owned());
        }
        if replies.is_empty() {
            replies.push(Reply {
                code: "200".into(),
                headers: Vec::new(),
                content: Vec::new(),
                flaw: None,
            });
        }
        replies
    }

    fn reply(&mut self, code: &Text, node: Node, operation: &Node) -> Reply {
        let node = self.object(node, "a response");
        let flaw = node.as_ref().err().cloned();
        let node = node.unwrap_or_default();
        let headers = node.entries("headers").take(MOST_HEADERS).filter_map(|(name, header)| {
            let name = HeaderName::try_from(&**name)
                .ok()
                .filter(|name| !RESERVED_HEADERS.contains(&name.as_str()))?;
            let header = self.object(header, "a header").ok()?;
            let schema = self.field_schema(&header);
            Some((name, Content::new("text/plain", schema, self.examples(&header))))
        });
        let headers = headers.collect();
        let content = if self.is_swagger {
            self.swagger_contents(&node, operation)
        } else {
            self.contents(&node)
        };
        Reply { code: code.clone(), headers, content, flaw }
    }

    fn contents(&mut self, owner: &Node) -> Vec<Content> {
        let mut contents = Vec::new();
        for (media, node) in owner.entries("content") {
            if !self.has_room() {
                break;
            }
            let node = self.object(node, "a media type").unwrap_or_default();
            let schema = node.field("schema").map(|schema| self.schema(schema));
            contents.push(Content::new(media, schema, self.examples(&node)));
        }
        contents.sort_by_key(|content| content.media.rank());
        contents
    }

    fn schema(&mut self, node: Node) -> Id {
        if !matches!(node.value, Json::Object(_) | Json::Bool(_)) {
            self.flaws.push(format!("a schema is {}, not an object", node.value.excerpt()));
        }
        self.compiler.add(node)
    }

    fn examples(&mut self, owner: &Node) -> Vec<(Text, Json)> {
        let single =
            owner.field("example").map(|node| self.documents.resolve(node.clone()).unwrap_or(node));
        let mut examples = Vec::from_iter(single.map(|node| ("default".into(), node.value)));
        for (name, node) in owner.entries("examples") {
            if !self.has_room() {
                break;
            }
            let Ok(node) = self.object(node, "an example") else { continue };
            let file =
                node.value.get("externalValue").as_str().filter(|file| file.ends_with(".json"));
            let external = file.and_then(|file| self.documents.follow(&node, file).ok());
            let value = node.value.child("value").cloned().or(external.map(|node| node.value));
            examples.extend(value.map(|value| (name.clone(), value)));
        }
        examples
    }
}
