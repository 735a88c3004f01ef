//! Schema resources: the parts of a file that `$id` names, and the anchors inside each.
//!
//! See JSON Schema 2020-12 Core, section 8.2.

use std::collections::HashMap;

use crate::json::{Json, Map};

/// The value of one of these is data, so an `$id` inside it names nothing.
const DATA_KEYWORDS: [&str; 5] = ["const", "default", "enum", "example", "examples"];
/// The keys under one of these are names of the author's choice, and never keywords.
const NAME_MAPS: [&str; 7] = [
    "$defs",
    "definitions",
    "dependentSchemas",
    "patternProperties",
    "properties",
    "responses",
    "schemas",
];

/// A whole file, or a schema with an `$id`.
#[derive(Default)]
pub(super) struct Resource {
    pub(super) file: usize,
    /// The base URI of the references inside it.
    pub(super) uri: String,
    pub(super) root: Json,
    /// Schemas by `$anchor` and by `$dynamicAnchor`.
    pub(super) anchors: Map,
    /// Those by `$dynamicAnchor` alone.
    pub(super) dynamic_anchors: Map,
}

#[derive(Default)]
pub(super) struct Resources {
    pub(super) all: Vec<Resource>,
    pub(super) by_uri: HashMap<String, usize>,
    /// By the address of the root, which `all` keeps alive.
    by_address: foldhash::HashMap<usize, usize>,
}

impl Resources {
    /// Adds a file and the resources inside it, and returns the file's own.
    pub(super) fn add_file(&mut self, file: usize, text: &str, root: &Json) -> usize {
        let resource = self.all.len();
        let uri = format!("file://{file}/");
        self.all.push(Resource { file, uri, root: root.clone(), ..Resource::default() });
        // Most descriptions have none of these, and a search is faster than a walk.
        if ["$id", "$anchor", "$dynamicAnchor"].iter().any(|keyword| text.contains(keyword)) {
            self.index(root, resource, false);
        }
        resource
    }

    /// The resource that `value` is the root of, if any.
    pub(super) fn rooted_at(&self, value: &Json) -> Option<usize> {
        self.by_address.get(&value.address()?).copied()
    }

    fn index(&mut self, value: &Json, mut resource: usize, has_name_keys: bool) {
        if let (Some(id), Some(address)) = (value.get("$id").as_str(), value.address()) {
            match id.split_once('#').unwrap_or((id, "")) {
                // How drafts before 2019 wrote an anchor.
                ("", anchor) => _ = self.all[resource].anchors.insert(anchor.into(), value.clone()),
                (id, _) => {
                    let Resource { file, uri: base, .. } = &self.all[resource];
                    let uri = join(base, id);
                    let file = *file;
                    resource = self.all.len();
                    self.by_uri.insert(uri.clone(), resource);
                    self.by_address.insert(address, resource);
                    self.all.push(Resource {
                        file,
                        uri,
                        root: value.clone(),
                        ..Resource::default()
                    });
                }
            }
        }
        for (key, field) in value.fields() {
            match (&**key, field) {
                _ if has_name_keys => self.index(field, resource, false),
                ("$anchor" | "$dynamicAnchor", Json::String(name)) => {
                    self.all[resource].anchors.insert(name.clone(), value.clone());
                    if &**key == "$dynamicAnchor" {
                        self.all[resource].dynamic_anchors.insert(name.clone(), value.clone());
                    }
                }
                (key, _) if DATA_KEYWORDS.contains(&key) => {}
                (key, _) => self.index(field, resource, NAME_MAPS.contains(&key)),
            }
        }
        for item in value.items() {
            self.index(item, resource, false);
        }
    }
}

pub(super) fn has_scheme(reference: &str) -> bool {
    reference.split(['/', '\\']).next().is_some_and(|first| first.contains(':'))
}

/// Resolves a reference that has no fragment against a base URI (RFC 3986, section 5.2).
pub(super) fn join(base: &str, reference: &str) -> String {
    /// Far above any real one. Without it, nested relative `$id`s would take quadratic memory.
    const MAX_BASE_LEN: usize = 2048;
    let Some((scheme, rest)) = base.split_once("://") else { return reference.to_owned() };
    if has_scheme(reference) || base.len() > MAX_BASE_LEN {
        return reference.to_owned();
    }
    if reference.starts_with("//") {
        return format!("{scheme}:{reference}");
    }
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    let mut segments: Vec<&str> = path.split('/').collect();
    segments.pop();
    if reference.starts_with('/') {
        segments.clear();
    }
    for segment in reference.trim_start_matches('/').split('/') {
        match segment {
            "." => {}
            ".." => _ = segments.pop(),
            _ => segments.push(segment),
        }
    }
    format!("{scheme}://{authority}/{}", segments.join("/"))
}
