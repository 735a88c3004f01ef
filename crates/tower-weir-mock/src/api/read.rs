//! Operations read from Swagger 2.0 and OpenAPI 3. A flaw in one becomes a warning.

use std::cmp::Reverse;

use http::{HeaderName, Method};
use indexmap::{IndexMap, IndexSet};

use super::answer::status_of;
use super::media::MediaType;
use super::{Api, Cache, Content, Location, Operation, Parameter, Reply, RequestBody, Router};
use crate::document::{Documents, Node};
use crate::json::{Json, Text, excerpt};
use crate::schema::{Compiler, Id};
use crate::syntax::{Syntax, essence};

const METHODS: [&str; 9] =
    ["get", "put", "post", "delete", "options", "head", "patch", "trace", "query"];
/// Headers that belong to the transport or to the body, and not to the description.
const RESERVED_HEADERS: [&str; 9] = [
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
const MOST_BASES: usize = 64;
const MOST_OPERATIONS: usize = 100_000;

struct Reader {
    documents: Documents,
    compiler: Compiler,
    main: Node,
    is_swagger: bool,
    bases: IndexSet<Text>,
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
    let version =
        version.ok_or("not an API description: it has no `openapi` or `swagger` field")?;
    if !version.starts_with(['2', '3']) {
        return Err(format!("version {} is not OpenAPI 3 or Swagger 2.0", excerpt(&version)));
    }
    let is_swagger = version.starts_with('2');
    let mut reader = Reader {
        documents,
        compiler: Compiler::new(is_swagger || version.starts_with("3.0") || &*version == "3"),
        main,
        is_swagger,
        bases: IndexSet::new(),
        router: Router::default(),
        operations: Vec::new(),
        flaws: Vec::new(),
        warnings: IndexSet::new(),
    };
    reader.paths()?;
    reader.finish()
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
        self.bases.insert(Text::default());
        let mut bases: Vec<String> = self.bases.iter().map(Text::to_string).collect();
        bases.sort_by_key(|base| Reverse(base.len()));
        self.router.sort();
        Ok(Api {
            operations: self.operations,
            router: self.router,
            schemas,
            bases,
            cache: Cache::default(),
            warnings: self.warnings.into_iter().collect(),
            files: self.documents.paths(),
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

    /// Notes the paths of the node's servers, and returns the first.
    fn base(&mut self, node: &Node) -> Option<Text> {
        let servers =
            node.value.get("servers").items().iter().take(MOST_BASES).filter_map(server_path);
        let paths =
            node.value.get("basePath").as_str().map(str::to_owned).into_iter().chain(servers);
        let paths = paths.map(|path| match path.trim_start_matches('.').trim_matches('/') {
            "" => Text::default(),
            path => format!("/{}", excerpt(path)).into(),
        });
        let paths: Vec<Text> = paths.collect();
        self.bases.extend(paths.iter().take(MOST_BASES.saturating_sub(self.bases.len())).cloned());
        paths.into_iter().next()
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

    /// The path's parameters and the operation's, which replace those of the same name.
    fn declared_parameters(&mut self, item: &Node, source: &Node) -> Vec<Node> {
        let mut declared = IndexMap::new();
        for owner in [item, source] {
            if owner.field("parameters").is_some_and(|list| !matches!(list.value, Json::Array(_))) {
                self.flaws.push("`parameters` is not a list".to_owned());
            }
            for node in owner.items("parameters") {
                if !self.has_room() {
                    break;
                }
                if let Ok(node) = self.object(node, "a parameter") {
                    declared.insert(
                        [node.value.get("in").clone(), node.value.get("name").clone()],
                        node,
                    );
                }
            }
        }
        declared.into_values().collect()
    }

    fn parameter(&mut self, node: &Node, path: &str) -> Option<Parameter> {
        let source = &node.value;
        let place = source.get("in").as_str().unwrap_or_default();
        let locations = [Location::Path, Location::Query, Location::Header, Location::Cookie];
        let location =
            locations.into_iter().find(|location| place.eq_ignore_ascii_case(location.name()));
        let Some((location, name)) =
            location.zip(node.field("name").filter(|name| !name.value.is_container()))
        else {
            if !(self.is_swagger && matches!(place, "body" | "formData")) {
                self.flaws.push("a parameter has no `name`, or no `in` that is known".to_owned());
            }
            return None;
        };
        let name = name.value.to_text();
        let is_ignored = match location {
            Location::Header => ["accept", "content-type", "authorization"]
                .iter()
                .any(|own| name.eq_ignore_ascii_case(own)),
            Location::Path => !path.contains(&format!("{{{name}")),
            _ => false,
        };
        let style = source.get(if self.is_swagger { "collectionFormat" } else { "style" }).as_str();
        let is_form = !self.is_swagger && matches!(location, Location::Query | Location::Cookie);
        let explodes = node
            .field("explode")
            .map_or(is_form && style.is_none_or(|style| style == "form"), |flag| {
                flag.value.is_true()
            });
        let separator = match style {
            Some("multi") => None,
            _ if is_form && explodes => None,
            Some("label") if explodes => Some('.'),
            Some("ssv" | "spaceDelimited") => Some(' '),
            Some("pipes" | "pipeDelimited") => Some('|'),
            Some("tsv") => Some('\t'),
            _ => Some(','),
        };
        let prefix = style.and_then(|style| match style {
            "matrix" => Some(';'),
            "label" => Some('.'),
            _ => None,
        });
        let schema = self.field_schema(node).unwrap_or(Id::ANYTHING);
        let required = source.get("required").is_true() && location != Location::Path;
        (!is_ignored).then_some(Parameter { name, location, required, schema, separator, prefix })
    }

    /// The schema of a parameter or a header. In Swagger they are schemas themselves.
    fn field_schema(&mut self, node: &Node) -> Option<Id> {
        let in_content = || node.entries("content").find_map(|(_, media)| media.field("schema"));
        let schema = node
            .field("schema")
            .or_else(in_content)
            .or_else(|| node.field("type").map(|_| node.clone()));
        Some(self.compiler.add(schema?))
    }

    fn body(&mut self, source: &Node) -> Option<RequestBody> {
        let body = self.object(source.field("requestBody")?, "`requestBody`").ok()?;
        Some(RequestBody {
            required: body.value.get("required").is_true(),
            content: self.contents(&body),
        })
    }

    fn swagger_body(&mut self, source: &Node, declared: &[Node]) -> Option<RequestBody> {
        let within = |place| {
            declared.iter().filter(move |node| node.value.get("in").as_str() == Some(place))
        };
        let mut required = within("body")
            .chain(within("formData"))
            .filter(|node| node.value.get("required").is_true());
        let (schema, usual): (_, &[_]) = match within("body").next() {
            Some(body) => (body.field("schema").unwrap_or_default(), &["application/json"]),
            None => {
                let fields = within("formData").filter_map(|node| {
                    Some((node.value.get("name").as_str()?, node.value.clone()))
                });
                let names = required.clone().map(|node| node.value.get("name").clone()).collect();
                let schema =
                    Json::object([("properties", Json::object(fields)), ("required", names)]);
                (
                    within("formData").next()?.with(&schema),
                    &["application/x-www-form-urlencoded", "multipart/form-data"],
                )
            }
        };
        let schema = Some(self.compiler.add(schema));
        let mut types = self.swagger_types(source, "consumes");
        // The description's `consumes` often says JSON even for the operations that take a form.
        let is_form = |media: &Text| matches!(Syntax::of(media), Syntax::Form | Syntax::Multipart);
        if types.is_empty() || usual.len() > 1 && !types.iter().any(is_form) {
            types.extend(usual.iter().map(|&media| Text::from(media)));
        }
        let content = types.iter().map(|media| Content {
            media: MediaType::new(media),
            schema,
            examples: Vec::new(),
        });
        Some(RequestBody { required: required.next().is_some(), content: content.collect() })
    }

    fn swagger_types(&mut self, source: &Node, keyword: &str) -> IndexSet<Text> {
        let list = source.field(keyword).or_else(|| self.main.field(keyword)).unwrap_or_default();
        let types = list.value.items().iter().take_while(|_| self.has_room());
        types.filter_map(|media| Some(excerpt(media.as_str()?).into())).collect()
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
            Some((
                name,
                Content {
                    media: MediaType::new("text/plain"),
                    schema,
                    examples: self.examples(&header),
                },
            ))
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
            contents.push(Content {
                media: MediaType::new(&excerpt(media)),
                schema,
                examples: self.examples(&node),
            });
        }
        contents.sort_by_key(|content| content.media.rank());
        contents
    }

    fn swagger_contents(&mut self, response: &Node, operation: &Node) -> Vec<Content> {
        let schema = response.field("schema").map(|schema| self.schema(schema));
        let examples = response.value.get("examples");
        let mut types = if schema.is_some() {
            self.swagger_types(operation, "produces")
        } else {
            IndexSet::new()
        };
        let with_examples = examples.fields().take_while(|_| self.has_room());
        types.extend(
            with_examples.map(|(media, _)| media).filter(|media| media.contains('/')).cloned(),
        );
        if types.is_empty() && schema.is_some() {
            types.insert("application/json".into());
        }
        let contents = types.iter().map(|media| {
            let example = examples.child(media).or(examples.child(essence(media)));
            let examples =
                Vec::from_iter(example.map(|example| ("default".into(), example.clone())));
            Content { media: MediaType::new(media), schema, examples }
        });
        let mut contents: Vec<_> = contents.collect();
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

/// The path of a server's URL, with each variable at its default.
fn server_path(server: &Json) -> Option<String> {
    let mut url = excerpt(server.get("url").as_str()?);
    for (name, variable) in server.get("variables").fields().take(16) {
        let default = Some(variable.get("default")).filter(|default| !default.is_container());
        url = excerpt(&url.replace(&format!("{{{name}}}"), &excerpt(&default?.to_text())));
    }
    let after_scheme = url.split_once("//").map(|(_, rest)| rest);
    let starts_with_host = url
        .split('/')
        .next()
        .is_some_and(|first| first.contains([':', '{']) || first.trim_matches('.').contains('.'));
    Some(match after_scheme.or(starts_with_host.then_some(&url)) {
        Some(address) => address.split_once('/').unwrap_or_default().1.to_owned(),
        None => url,
    })
}
