//! The files of a description, and the references between them.

mod example;
mod resource;
mod yaml;

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;
use percent_encoding::percent_decode_str;

use self::resource::Resources;
use crate::escape::excerpt;
use crate::json::{Json, Text, unescape_step};
use crate::{MockError, file};

/// The same as serde_json's, so that YAML and JSON have one limit on nesting.
const MAX_DEPTH: usize = 128;
const MAX_FILES: usize = 10_000;
const MAX_REFERENCE_CHAIN: usize = 32;
/// Many operations may share many parts, so the work is not bounded by the size alone.
const MAX_PARTS: usize = 2_000_000;

/// A value, and the resource (a file, or a schema with an `$id`) that its references start from.
#[derive(Clone, Default)]
pub(crate) struct Node {
    pub(crate) value: Json,
    pub(crate) resource: usize,
}

impl Node {
    pub(crate) fn with(&self, value: &Json) -> Self {
        Self { value: value.clone(), resource: self.resource }
    }

    /// A field, unless it is missing or null.
    pub(crate) fn field(&self, name: &str) -> Option<Self> {
        Some(self.value.get(name)).filter(|value| !value.is_null()).map(|value| self.with(value))
    }

    pub(crate) fn items(&self, name: &str) -> impl Iterator<Item = Self> {
        self.value.get(name).items().iter().map(|value| self.with(value))
    }

    pub(crate) fn entries(&self, name: &str) -> impl Iterator<Item = (&Text, Self)> {
        self.value.get(name).fields().map(|(key, value)| (key, self.with(value)))
    }
}

pub(crate) struct Documents {
    /// References stay inside this folder, so that a stranger's description cannot serve up
    /// other files of this machine.
    root: PathBuf,
    files: Vec<Document>,
    resources: Resources,
    /// Each file that was parsed, as an index into `files`, or why it is of no use.
    by_path: HashMap<PathBuf, Result<usize, String>>,
    /// The files that are served as they are.
    verbatim: HashMap<PathBuf, Result<Bytes, String>>,
    /// By address: an example, kept so that the address is not reused, and what it stands for.
    examples: foldhash::HashMap<usize, (Json, Json)>,
    bytes_left: usize,
    inlined_bytes_left: usize,
    parts: usize,
}

struct Document {
    path: PathBuf,
    resource: usize,
}

impl Documents {
    pub(crate) fn open(path: &Path, root: Option<&Path>) -> Result<Self, MockError> {
        let real =
            |path: &Path| path.canonicalize().map_err(|cause| MockError::in_file(path, cause));
        let real_path = real(path)?;
        let mut documents = Self {
            root: real(root.or(real_path.parent()).unwrap_or(&real_path))?,
            files: Vec::new(),
            by_path: HashMap::from([(real_path.clone(), Ok(0))]),
            resources: Resources::default(),
            verbatim: HashMap::new(),
            examples: HashMap::default(),
            bytes_left: file::MAX_BYTES,
            inlined_bytes_left: file::MAX_BYTES,
            parts: 0,
        };
        documents.read(real_path).map_err(|cause| MockError::in_file(path, cause))?;
        Ok(documents)
    }

    pub(crate) fn main(&self) -> Node {
        self.root_of(0)
    }

    fn root_of(&self, resource: usize) -> Node {
        Node { value: self.resources.all[resource].root.clone(), resource }
    }

    /// The same value, in its own resource if it has an `$id`.
    pub(crate) fn enter(&self, node: Node) -> Node {
        Node { resource: self.resources.rooted_at(&node.value).unwrap_or(node.resource), ..node }
    }

    /// The `$dynamicAnchor`s of the resource that `node` is in.
    pub(crate) fn dynamic_anchors(&self, node: &Node) -> impl Iterator<Item = (&Text, Node)> {
        let anchors = &self.resources.all[node.resource].dynamic_anchors;
        anchors.iter().map(|(name, schema)| (name, node.with(schema)))
    }

    /// Every file that was asked for, and what is wrong with it, if anything.
    pub(crate) fn flaws_by_path(&self) -> HashMap<PathBuf, Option<String>> {
        let parsed = self.by_path.iter().map(|(path, file)| (path.clone(), file.clone().err()));
        let verbatim = self.verbatim.iter().map(|(path, file)| (path.clone(), file.clone().err()));
        parsed.chain(verbatim).filter(|(path, _)| path.starts_with(&self.root)).collect()
    }

    /// Counts `parts` more operations, schemas and the like against the limit.
    pub(crate) fn count(&mut self, parts: usize) -> Result<(), String> {
        self.parts += parts;
        if self.parts > MAX_PARTS {
            return Err(format!("it has more parts than the limit of {MAX_PARTS}"));
        }
        Ok(())
    }

    /// The node itself, or what its chain of `$ref`s ends at.
    pub(crate) fn resolve(&mut self, mut node: Node) -> Result<Node, String> {
        for _ in 0..MAX_REFERENCE_CHAIN {
            self.count(1)?;
            let Some(reference) = node.value.get("$ref").as_str() else { return Ok(node) };
            node = self.follow(&node, reference)?;
        }
        Err("its references go round in a circle".to_owned())
    }

    /// What `reference`, written in `from`, points at.
    pub(crate) fn follow(&mut self, from: &Node, reference: &str) -> Result<Node, String> {
        self.count(reference.len() / 256)?;
        self.find(from, reference.trim())
            .map_err(|cause| format!("the reference `{}` {cause}", excerpt(reference)))
    }

    /// The bytes of the file that `address`, written in `from`, names.
    pub(crate) fn verbatim(&mut self, from: &Node, address: &str) -> Result<Bytes, String> {
        let read = self.path_of(from, address.trim()).and_then(|path| {
            if let Some(known) = self.verbatim.get(&path) {
                return known.clone();
            }
            let bytes = self.inside_root(&path).and_then(|real_path| {
                self.read_bytes(&real_path).map_err(|cause| format!("cannot be read: {cause}"))
            });
            self.verbatim.entry(path).or_insert(bytes).clone()
        });
        read.map_err(|cause| format!("the example `{}` {cause}", excerpt(address)))
    }

    fn find(&mut self, from: &Node, reference: &str) -> Result<Node, String> {
        let (address, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let fragment = percent_decode_str(fragment).decode_utf8_lossy();
        let own = &self.resources.all[from.resource];
        let found = if address.is_empty() {
            // Authors write `#/components/...` even inside a schema that has an `$id` of its own.
            let whole_file = self.files[own.file].resource;
            self.locate(from.resource, &fragment).or_else(|| self.locate(whole_file, &fragment))
        } else {
            let resource = match self.resources.by_uri.get(&resource::join(&own.uri, address)) {
                Some(&resource) => resource,
                None => self.load(from, address).map(|file| self.files[file].resource)?,
            };
            self.locate(resource, &fragment)
        };
        found.ok_or_else(|| "points at nothing".to_owned())
    }

    /// What an anchor or a JSON pointer (RFC 6901) names inside a resource.
    fn locate(&self, resource: usize, fragment: &str) -> Option<Node> {
        let root = self.enter(self.root_of(resource));
        if let Some(schema) = self.resources.all[root.resource].anchors.get(fragment) {
            return Some(root.with(schema));
        }
        fragment.split('/').skip_while(|step| step.is_empty()).try_fold(root, |node, step| {
            let child =
                node.value.child(&unescape_step(step)).or_else(|| node.value.child(step))?;
            Some(self.enter(node.with(child)))
        })
    }

    fn path_of(&self, from: &Node, address: &str) -> Result<PathBuf, String> {
        if resource::has_scheme(address) || address.starts_with("//") {
            return Err(
                "is a URL, and nothing is fetched: save the file beside the description".into()
            );
        }
        let relative = percent_decode_str(address).decode_utf8_lossy().replace('\\', "/");
        let mut path = self.files[self.resources.all[from.resource].file].path.clone();
        path.pop();
        for component in Path::new(&relative).components() {
            match component {
                Component::ParentDir => _ = path.pop(),
                Component::CurDir => {}
                _ => path.push(component),
            }
        }
        let is_known = self.by_path.contains_key(&path) || self.verbatim.contains_key(&path);
        if !is_known && self.by_path.len() + self.verbatim.len() >= MAX_FILES {
            return Err(format!("is past the limit of {MAX_FILES} files"));
        }
        Ok(path)
    }

    fn load(&mut self, from: &Node, address: &str) -> Result<usize, String> {
        let path = self.path_of(from, address)?;
        if let Some(known) = self.by_path.get(&path) {
            return known.clone();
        }
        let loaded = self.inside_root(&path).and_then(|real_path| {
            let file = self.read(real_path).map_err(|cause| format!("cannot be read: {cause}"))?;
            let is_empty = self.root_of(self.files[file].resource).value.is_null();
            if is_empty { Err("is empty".to_owned()) } else { Ok(file) }
        });
        self.by_path.entry(path).or_insert(loaded).clone()
    }

    /// The path with its links resolved, unless it leads outside the root.
    fn inside_root(&self, path: &Path) -> Result<PathBuf, String> {
        let real_path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        if !real_path.starts_with(&self.root) {
            let root = self.root.display();
            return Err(format!("leads outside {root}: set `root` to a folder that holds both"));
        }
        Ok(real_path)
    }

    fn read_bytes(&mut self, path: &Path) -> Result<Bytes, String> {
        let bytes = file::read(path, self.bytes_left).map_err(|cause| cause.to_string())?;
        self.bytes_left -= bytes.len();
        Ok(bytes.into())
    }

    fn read(&mut self, path: PathBuf) -> Result<usize, String> {
        let bytes = self.read_bytes(&path)?;
        let text = str::from_utf8(&bytes).map_err(|cause| {
            let line = bytes[..cause.valid_up_to()].split(|&byte| byte == b'\n').count();
            format!("line {line} is not UTF-8: save the file as UTF-8")
        })?;
        let value = parse(text.trim_start_matches('\u{feff}'))?;
        let resource = self.resources.add_file(self.files.len(), text, &value);
        self.files.push(Document { path, resource });
        Ok(self.files.len() - 1)
    }
}

/// JSON is YAML too, but its own parser is faster and names its mistakes better.
fn parse(text: &str) -> Result<Json, String> {
    if !text.trim_start().starts_with(['{', '[']) {
        return yaml::parse(text);
    }
    Json::parse(text.as_bytes()).or_else(|as_json| {
        let cause = as_json.to_string().replace("recursion limit", "the nesting limit of 128 is");
        yaml::parse(text).map_err(|_| cause)
    })
}
