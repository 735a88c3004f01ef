//! The files of a description, and the references between them.

mod yaml;

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};

use percent_encoding::percent_decode_str;

use crate::escape::excerpt;
use crate::json::{Json, Map, Text};
use crate::{MockError, file};

const MOST_FILES: usize = 10_000;
const LONGEST_CHAIN: usize = 32;
/// Many operations may share many parts, so the work is not bounded by the size alone.
const MOST_PARTS: usize = 2_000_000;

/// A value, and the file that its references are relative to.
#[derive(Clone, Default)]
pub(crate) struct Node {
    pub(crate) value: Json,
    file: usize,
}

impl Node {
    pub(crate) fn with(&self, value: &Json) -> Self {
        Self { value: value.clone(), file: self.file }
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
    by_path: HashMap<PathBuf, Result<usize, String>>,
    bytes_left: usize,
    parts: usize,
}

struct Document {
    path: PathBuf,
    value: Json,
    /// Schemas by `$anchor` and `$id`, indexed when first asked for.
    named: Option<Map>,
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
            bytes_left: file::MOST_BYTES,
            parts: 0,
        };
        documents.read(real_path).map_err(|cause| MockError::in_file(path, cause))?;
        Ok(documents)
    }

    pub(crate) fn main(&self) -> Node {
        Node { value: self.files[0].value.clone(), file: 0 }
    }

    /// Every file that was asked for, and what is wrong with it, if anything.
    pub(crate) fn flaws_by_path(&self) -> HashMap<PathBuf, Option<String>> {
        let inside = self.by_path.iter().filter(|(path, _)| path.starts_with(&self.root));
        inside.map(|(path, loaded)| (path.clone(), loaded.clone().err())).collect()
    }

    /// Counts `parts` more operations, schemas and the like against the limit.
    pub(crate) fn count(&mut self, parts: usize) -> Result<(), String> {
        self.parts += parts;
        if self.parts > MOST_PARTS {
            return Err(format!("it has more parts than the limit of {MOST_PARTS}"));
        }
        Ok(())
    }

    /// The node itself, or what its chain of `$ref`s ends at.
    pub(crate) fn resolve(&mut self, mut node: Node) -> Result<Node, String> {
        for _ in 0..LONGEST_CHAIN {
            self.count(1)?;
            let Some(reference) = node.value.get("$ref").as_str() else { return Ok(node) };
            node = self.follow(&node, reference)?;
        }
        Err("its references go round in a circle".to_owned())
    }

    /// What `reference`, written in `from`, points at.
    pub(crate) fn follow(&mut self, from: &Node, reference: &str) -> Result<Node, String> {
        self.count(reference.len() / 256)?;
        self.find(from.file, reference.trim())
            .map_err(|cause| format!("the reference `{}` {cause}", excerpt(reference)))
    }

    fn find(&mut self, from: usize, reference: &str) -> Result<Node, String> {
        let (address, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let (file, start) = if address.is_empty() {
            (from, self.files[from].value.clone())
        } else {
            match self.load(from, address) {
                Ok(file) => (file, self.files[file].value.clone()),
                Err(cause) => (from, self.files[from].named(address).ok_or(cause)?),
            }
        };
        let pointer = percent_decode_str(fragment).decode_utf8_lossy();
        let mut steps = pointer.split('/').skip_while(|step| step.is_empty());
        let value = steps.try_fold(&start, |value, step| {
            value.child(step).or_else(|| value.child(&step.replace("~1", "/").replace("~0", "~")))
        });
        let value = value.cloned().or_else(|| self.files[file].named(&pointer));
        Ok(Node { value: value.ok_or("points at nothing")?, file })
    }

    fn load(&mut self, from: usize, address: &str) -> Result<usize, String> {
        let has_scheme = address.split(['/', '\\']).next().is_some_and(|first| first.contains(':'));
        if has_scheme || address.starts_with("//") {
            return Err(
                "is a URL, and nothing is fetched: save the file beside the description".into()
            );
        }
        let relative = percent_decode_str(address).decode_utf8_lossy().replace('\\', "/");
        let mut path = self.files[from].path.clone();
        path.pop();
        for component in Path::new(&relative).components() {
            match component {
                Component::ParentDir => _ = path.pop(),
                Component::CurDir => {}
                _ => path.push(component),
            }
        }
        if let Some(known) = self.by_path.get(&path) {
            return known.clone();
        }
        if self.by_path.len() >= MOST_FILES {
            return Err(format!("is past the limit of {MOST_FILES} files"));
        }
        let loaded = self.read_inside_root(&path);
        self.by_path.insert(path, loaded.clone());
        loaded
    }

    fn read_inside_root(&mut self, path: &Path) -> Result<usize, String> {
        let real_path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        if !real_path.starts_with(&self.root) {
            let root = self.root.display();
            return Err(format!("leads outside {root}: set `root` to a folder that holds both"));
        }
        let file = self.read(real_path).map_err(|cause| format!("cannot be read: {cause}"))?;
        if self.files[file].value.is_null() { Err("is empty".to_owned()) } else { Ok(file) }
    }

    fn read(&mut self, path: PathBuf) -> Result<usize, String> {
        let bytes = file::read(&path, self.bytes_left).map_err(|cause| cause.to_string())?;
        self.bytes_left -= bytes.len();
        let text = str::from_utf8(&bytes).map_err(|cause| {
            let line = bytes[..cause.valid_up_to()].split(|&byte| byte == b'\n').count();
            format!("line {line} is not UTF-8: save the file as UTF-8")
        })?;
        let value = parse(text.trim_start_matches('\u{feff}'))?;
        self.files.push(Document { path, value, named: None });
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

impl Document {
    fn named(&mut self, name: &str) -> Option<Json> {
        fn index(value: &Json, named: &mut Map) {
            for (key, field) in value.fields() {
                if let ("$anchor" | "$dynamicAnchor" | "$id", Json::String(name)) = (&**key, field)
                {
                    named.insert(name.clone(), value.clone());
                }
                index(field, named);
            }
            value.items().iter().for_each(|item| index(item, named));
        }
        let named = self.named.get_or_insert_with(|| {
            let mut named = Map::default();
            index(&self.value, &mut named);
            named
        });
        named.get(name).cloned()
    }
}
