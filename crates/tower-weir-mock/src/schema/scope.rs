//! Dynamic scopes, which decide what a `$dynamicRef` means (JSON Schema 2020-12 Core, 8.2.3.2).
//!
//! A schema is compiled once for each scope that it is reached in, much as a generic type is
//! compiled for each of its arguments. After that a `$dynamicRef` is a plain reference, and neither
//! the validator nor the generator has to know of it.

use crate::document::{Documents, Node};
use crate::json::Map;

/// An index into [`Scopes`]. The default scope binds nothing.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Scope(usize);

pub(super) struct Scopes {
    /// For each scope, the outermost schema that has each `$dynamicAnchor`.
    bindings: Vec<Map<Node>>,
    /// The scope that results from entering a resource in another scope.
    entered: foldhash::HashMap<(Scope, usize), Scope>,
}

impl Default for Scopes {
    fn default() -> Self {
        Self { bindings: vec![Map::default()], entered: foldhash::HashMap::default() }
    }
}

impl Scopes {
    /// The scope inside the resource of `node`. It is `outer` again unless a new name is bound.
    pub(super) fn enter(
        &mut self,
        outer: Scope,
        node: &Node,
        documents: &mut Documents,
    ) -> Result<Scope, String> {
        if let Some(&known) = self.entered.get(&(outer, node.resource)) {
            return Ok(known);
        }
        let mut bindings = self.bindings[outer.0].clone();
        for (name, schema) in documents.dynamic_anchors(node) {
            bindings.entry(name.clone()).or_insert(schema);
        }
        documents.count(bindings.len())?;
        let mut inner = outer;
        if bindings.len() > self.bindings[outer.0].len() {
            inner = Scope(self.bindings.len());
            self.bindings.push(bindings);
        }
        self.entered.insert((outer, node.resource), inner);
        Ok(inner)
    }

    /// What a `$dynamicRef` means, given the `target` that it would have as a plain `$ref`.
    pub(super) fn rebind(&self, scope: Scope, reference: &str, target: Node) -> Node {
        let anchor = reference.split_once('#').map(|(_, anchor)| anchor);
        let anchor = anchor.filter(|_| target.value.get("$dynamicAnchor").as_str() == anchor);
        anchor.and_then(|anchor| self.bindings[scope.0].get(anchor).cloned()).unwrap_or(target)
    }
}
