//! Examples, with the references in them replaced by what they point at.
//!
//! OpenAPI takes an example literally, but real descriptions assemble theirs from other files.

use super::{Documents, MAX_DEPTH, Node};
use crate::json::{Json, Map};

/// The fields of OpenAPI's Example Object, which holds an example in its `value`.
const EXAMPLE_OBJECT_FIELDS: [&str; 4] = ["value", "summary", "description", "externalValue"];

impl Documents {
    /// The value that an example stands for.
    pub(crate) fn example(&mut self, node: &Node) -> Json {
        let Some(address) = node.value.address() else { return node.value.clone() };
        if let Some((_, known)) = self.examples.get(&address) {
            return known.clone();
        }
        let value = self.inline(node, &mut Vec::new()).unwrap_or_else(|| node.value.clone());
        self.examples.insert(address, (node.value.clone(), value.clone()));
        value
    }

    /// `None` if there is nothing to replace. `ancestors` has the addresses of the enclosing values.
    fn inline(&mut self, node: &Node, ancestors: &mut Vec<usize>) -> Option<Json> {
        let address = node.value.address()?;
        if ancestors.len() >= MAX_DEPTH || ancestors.contains(&address) {
            return None;
        }
        ancestors.push(address);
        let mut value = node.value.clone();
        let mut is_changed = false;
        let children = node.value.fields().map(|(_, field)| field).chain(node.value.items());
        for (index, child) in children.enumerate().filter(|(_, child)| child.is_container()) {
            if let Some(inlined) = self.inline(&node.with(child), ancestors) {
                *value.nth_mut(index)? = inlined;
                is_changed = true;
            }
        }
        if let Some(target) = self.referenced_example(node) {
            let inlined = self.inline(&target, ancestors).unwrap_or(target.value);
            // Fields beside the `$ref` override those of its target.
            let siblings = value.fields().filter(|(name, _)| &***name != "$ref");
            let fields = inlined.fields().chain(siblings).map(|(k, v)| (k.clone(), v.clone()));
            let merged: Map = fields.collect();
            value = if inlined.as_object().is_some() { merged.into() } else { inlined };
            is_changed = true;
        }
        ancestors.pop();
        is_changed.then_some(value)
    }

    /// A `$ref` to nothing, or to a schema, may be the data itself, as in an API that serves schemas.
    fn referenced_example(&mut self, node: &Node) -> Option<Node> {
        let reference = node.value.get("$ref").as_str()?;
        let names_schema = ["#/components/schemas/", "#/definitions/", "#/$defs/"]
            .iter()
            .any(|start| reference.strip_prefix(start).is_some_and(|name| !name.contains('/')));
        if names_schema || reference == "#" || self.inlined_bytes_left == 0 {
            return None;
        }
        let target = self.follow(node, reference).ok()?;
        self.inlined_bytes_left = self.inlined_bytes_left.saturating_sub(target.value.size());
        let is_example_object = target
            .value
            .fields()
            .all(|(name, _)| EXAMPLE_OBJECT_FIELDS.contains(&&**name) || name.starts_with("x-"));
        let is_wrapped = is_example_object && reference.contains("examples/");
        Some(
            target
                .value
                .child("value")
                .filter(|_| is_wrapped)
                .map_or(target.clone(), |value| target.with(value)),
        )
    }
}
