//! Operations read from Swagger 2.0 and OpenAPI 3.
//!
//! A *flaw* is a mistake in a description that the mock can work around, such as a reference to
//! nothing. It becomes a warning, and the rest of the description is still served.

mod parameter;
mod servers;
mod swagger;

use std::sync::Arc;

use http::{HeaderName, Method};
use indexmap::IndexSet;

use self::servers::Servers;
use super::respond::status_of;
use super::security::Credential;
use super::{
    Api, Cache, Content, Example, Location, Operation, RequestBody, ResponseSpec, Router, state,
};
use crate::document::{Documents, Node};
use crate::escape::excerpt;
use crate::json::{Json, Map, Text};
use crate::schema::{Compiler, Dialect, Id};
use crate::syntax::Syntax;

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
const MAX_HEADERS: usize = 64;
const MAX_OPERATIONS: usize = 100_000;

struct Reader {
    documents: Documents,
    compiler: Compiler,
    main: Node,
    is_swagger: bool,
    /// What each security scheme asks for, by its name.
    credentials: Map<Credential>,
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
    let is_legacy = is_swagger || version.starts_with("3.0") || &*version == "3";
    let mut reader = Reader {
        credentials: Map::default(),
        documents,
        compiler: Compiler::new(if is_legacy { Dialect::Legacy } else { Dialect::Draft2020 }),
        main,
        is_swagger,
        servers: Servers::default(),
        router: Router::default(),
        operations: Vec::new(),
        flaws: Vec::new(),
        warnings: IndexSet::new(),
    };
    reader.security_schemes();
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
    fn security_schemes(&mut self) {
        let main = self.main.clone();
        let components = main.field("components").unwrap_or_default();
        for (name, scheme) in
            main.entries("securityDefinitions").chain(components.entries("securitySchemes"))
        {
            let scheme = self.documents.resolve(scheme).unwrap_or_default();
            self.credentials
                .extend(Credential::of_scheme(&scheme.value).map(|it| (name.clone(), it)));
        }
    }

    /// The operation's own `security`, or else the description's.
    fn security(&mut self, operation: &Node) -> Vec<Vec<Credential>> {
        let list =
            operation.field("security").or_else(|| self.main.field("security")).unwrap_or_default();
        let alternatives = list.value.items().iter().map_while(|schemes| {
            self.documents.count(1 + schemes.fields().count()).ok()?;
            Some(
                schemes
                    .fields()
                    .filter_map(|(name, _)| self.credentials.get(name).cloned())
                    .collect(),
            )
        });
        alternatives.collect()
    }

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
            if self.operations.len() > MAX_OPERATIONS {
                return Err(format!("it has more operations than the limit of {MAX_OPERATIONS}"));
            }
        }
        self.documents.count(0)
    }

    fn finish(mut self) -> Result<Api, String> {
        let schemas = self.compiler.finish(&mut self.documents)?;
        for operation in &self.operations {
            let responses = operation.responses.iter().flat_map(|spec| {
                spec.content.iter().chain(spec.headers.iter().map(|(_, content)| content))
            });
            let contents = operation.body.iter().flat_map(|body| &body.content).chain(responses);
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
        let api_key_names =
            self.credentials.into_values().filter_map(|credential| match credential {
                Credential::ApiKey(_, name) => Some(name),
                Credential::Authorization(_) => None,
            });
        Ok(Api {
            api_key_names: api_key_names.collect(),
            collections: state::Collections::default(),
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

    /// Counts one more part of the description, and returns whether that is within the limit.
    fn count_part(&mut self) -> bool {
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
            security: self.security(&source),
            responses: if is_readable { self.responses(&source) } else { Vec::new() },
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

    fn responses(&mut self, source: &Node) -> Vec<ResponseSpec> {
        let declared = self
            .object(source.field("responses").unwrap_or_default(), "`responses`")
            .unwrap_or_default();
        let mut responses = Vec::new();
        for (code, node) in declared.value.fields() {
            if !self.count_part() {
                break;
            } else if status_of(code).is_some() || code.eq_ignore_ascii_case("default") {
                responses.push(self.response(code, declared.with(node), source));
            } else if !code.starts_with("x-") && !code.starts_with('1') {
                self.flaws.push(format!("`{}` is not a status code", excerpt(code)));
            }
        }
        // A success if there is one. With only errors beside it, `default` is the success.
        responses.sort_by_key(|spec| match status_of(&spec.code).map(|status| status.as_u16()) {
            Some(status @ ..400) => status,
            None => 400,
            Some(status) => status + 1,
        });
        if declared.value.fields().next().is_none() {
            self.flaws.push("it has no responses".to_owned());
        }
        if responses.is_empty() {
            responses.push(ResponseSpec {
                code: "200".into(),
                headers: Vec::new(),
                content: Vec::new(),
                flaw: None,
            });
        }
        responses
    }

    fn response(&mut self, code: &Text, node: Node, operation: &Node) -> ResponseSpec {
        let node = self.object(node, "a response");
        let flaw = node.as_ref().err().cloned();
        let node = node.unwrap_or_default();
        let headers = node.entries("headers").take(MAX_HEADERS).filter_map(|(name, header)| {
            let name = HeaderName::try_from(&**name)
                .ok()
                .filter(|name| !RESERVED_HEADERS.contains(&name.as_str()))?;
            let header = self.object(header, "a header").ok()?;
            let schema = self.field_schema(&header);
            Some((name, Content::new("text/plain", schema, self.examples(&header, Syntax::Text))))
        });
        let headers = headers.collect();
        let content = if self.is_swagger {
            self.swagger_contents(&node, operation)
        } else {
            self.contents(&node)
        };
        ResponseSpec { code: code.clone(), headers, content, flaw }
    }

    fn contents(&mut self, owner: &Node) -> Vec<Content> {
        let mut contents = Vec::new();
        for (media, node) in owner.entries("content") {
            if !self.count_part() {
                break;
            }
            let node = self.object(node, "a media type").unwrap_or_default();
            let schema = node.field("schema").map(|schema| self.schema(schema));
            let mut content = Content::new(media, schema, Vec::new());
            content.examples = self.examples(&node, content.media.syntax());
            if self.documents.count(node.entries("encoding").count()).is_ok() {
                let styles = node.entries("encoding").map(|(name, encoding)| {
                    (name.clone(), self.style(&encoding.value, Location::Query))
                });
                content.field_styles = Arc::new(styles.collect());
            }
            contents.push(content);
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

    fn examples(&mut self, owner: &Node, syntax: Syntax) -> Vec<(Text, Example)> {
        let single = owner.field("example").map(|node| self.documents.example(&node));
        let mut examples =
            Vec::from_iter(single.map(|value| ("default".into(), Example::Value(value))));
        for (name, node) in owner.entries("examples") {
            if !self.count_part() {
                break;
            }
            let Ok(node) = self.object(node, "an example") else { continue };
            let example =
                match (node.value.child("value"), node.value.get("externalValue").as_str()) {
                    (Some(value), _) => {
                        Ok(Example::Value(self.documents.example(&node.with(value))))
                    }
                    (None, Some(file)) => self.external_example(&node, file, syntax),
                    (None, None) => continue,
                };
            match example {
                Ok(example) => examples.push((name.clone(), example)),
                Err(flaw) => self.flaws.push(flaw),
            }
        }
        examples
    }

    /// The file as it is, unless it has to be parsed to be sent as JSON.
    fn external_example(
        &mut self,
        from: &Node,
        file: &str,
        syntax: Syntax,
    ) -> Result<Example, String> {
        if syntax == Syntax::Json || file.contains('#') {
            let node = self.documents.follow(from, file)?;
            return Ok(Example::Value(self.documents.example(&node)));
        }
        self.documents.verbatim(from, file).map(Example::File)
    }
}
