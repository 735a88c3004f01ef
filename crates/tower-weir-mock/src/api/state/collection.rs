//! Collections, recognised from the paths and methods of a description.
//!
//! `/pets` is a collection and `/pets/{id}` its item. Paths are compared as *patterns*, which have
//! `{}` for each parameter, since one description may say both `/pets/{id}` and `/pets/{petId}`.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use http::Method;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::shape::Shape;
use crate::api::{Api, Location};
use crate::json::Text;
use crate::names::normalized;
use crate::schema::Id;

/// Each operation's role, found at the first request to a stateful mock.
#[derive(Default)]
pub(crate) struct Collections(OnceLock<Vec<Option<Role>>>);

#[derive(Clone)]
pub(super) struct Role {
    pub(super) action: Action,
    /// The pattern of the collection's path, as this operation addresses it.
    pub(super) pattern: String,
    pub(super) collection: Arc<Collection>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Action {
    // In order of how fully an operation's response describes an item.
    Read,
    Create,
    Replace,
    Update,
    /// A `PUT` on the collection itself, with the id in the body.
    ReplaceByBody,
    List,
    Delete,
}

#[derive(Default)]
pub(super) struct Collection {
    /// The pattern that items are stored under, and read at.
    pub(super) pattern: String,
    /// The [`stem`] of the last literal segment.
    pub(super) noun: String,
    /// The last parameter of an item's path, and its schema.
    pub(super) id_parameter: Option<(Text, Id)>,
    /// Whether items are created by `POST`. If not, `PUT` creates them.
    pub(super) has_create: bool,
    /// An item, as the fullest response has it.
    pub(super) item: Shape,
    /// The fields that a client may send, and so are not made up when it leaves them out.
    pub(super) writable: foldhash::HashSet<Text>,
}

/// An operation whose method and path suggest that it acts on a collection.
struct CrudOperation {
    action: Action,
    operation: usize,
    pattern: String,
}

impl Api {
    pub(super) fn role(&self, operation: usize) -> Option<&Role> {
        self.collections.0.get_or_init(|| self.find_roles())[operation].as_ref()
    }

    fn find_roles(&self) -> Vec<Option<Role>> {
        let candidates: Vec<_> =
            (0..self.operations.len()).filter_map(|index| self.candidate(index)).collect();
        let with_items: foldhash::HashSet<_> =
            candidates.iter().filter(|it| it.action.is_on_item()).map(|it| &*it.pattern).collect();
        let with_create: foldhash::HashSet<_> = candidates
            .iter()
            .filter(|it| it.action == Action::Create)
            .map(|it| &*it.pattern)
            .collect();
        let by_noun: foldhash::HashMap<_, _> = with_items
            .iter()
            .filter_map(|&pattern| {
                let (parent, name) = pattern.rsplit_once('/').filter(|(_, name)| *name != "{}")?;
                Some(((parent, stem(name)), pattern))
            })
            .collect();

        let mut groups = BTreeMap::<&str, Vec<&CrudOperation>>::new();
        for candidate in &candidates {
            // What `POST /projects/{id}/tasks` creates may be read at `/tasks/{id}`.
            let pattern = &*candidate.pattern;
            let is_shallow = !with_items.contains(pattern) && with_create.contains(pattern);
            let mut parents =
                pattern.rmatch_indices('/').map(|(at, _)| &pattern[..at]).filter(|_| is_shallow);
            let home = parents.find_map(|parent| by_noun.get(&(parent, noun(pattern))));
            groups.entry(home.copied().unwrap_or(pattern)).or_default().push(candidate);
        }

        let mut roles = vec![None; self.operations.len()];
        for (pattern, mut candidates) in groups {
            candidates.sort_by_key(|candidate| candidate.action);
            let Some(collection) = self.collection(pattern, &candidates).map(Arc::new) else {
                continue;
            };
            for CrudOperation { action, operation, pattern } in candidates {
                roles[*operation] = Some(Role {
                    action: *action,
                    pattern: pattern.clone(),
                    collection: collection.clone(),
                });
            }
        }
        roles
    }

    fn candidate(&self, operation: usize) -> Option<CrudOperation> {
        let path = &self.operations[operation].path;
        let pattern = Some(pattern_of(path)).filter(|_| !path.contains(['?', '#']))?;
        let collection = pattern.strip_suffix("/{}");
        let action = match (&self.operations[operation].method, collection) {
            (&Method::GET | &Method::HEAD, Some(_)) => Action::Read,
            (&Method::PUT, Some(_)) => Action::Replace,
            (&Method::PATCH | &Method::POST, Some(_)) => Action::Update,
            (&Method::DELETE, Some(_)) => Action::Delete,
            (&Method::GET, None) => Action::List,
            (&Method::POST, None) => Action::Create,
            (&Method::PUT, None) => Action::ReplaceByBody,
            _ => return None,
        };
        Some(CrudOperation {
            action,
            operation,
            pattern: collection.unwrap_or(&pattern).to_owned(),
        })
    }

    /// `None` unless the operations can both create an item and show it.
    fn collection(&self, pattern: &str, candidates: &[&CrudOperation]) -> Option<Collection> {
        let has = |action| candidates.iter().any(|candidate| candidate.action == action);
        let on_item = candidates.iter().find(|candidate| candidate.action.is_on_item());
        let is_collection = match on_item {
            Some(_) => {
                has(Action::Create)
                    || has(Action::Replace) && (has(Action::Read) || has(Action::List))
            }
            // The plural tells `/comments` from `/search` and `/login`.
            None => has(Action::Create) && has(Action::List) && pattern.ends_with('s'),
        };
        if !is_collection {
            return None;
        }
        let id_parameter = on_item.and_then(|candidate| {
            let operation = &self.operations[candidate.operation];
            let name = operation.path.rsplit_once('{')?.1.split(['}', '+']).next()?;
            let mut declared =
                operation.parameters.iter().filter(|it| it.location == Location::Path);
            Some((
                name.into(),
                declared.find(|it| *it.name == *name).map_or(Id::ANYTHING, |it| it.schema),
            ))
        });
        let mut collection = Collection {
            pattern: pattern.to_owned(),
            noun: noun(pattern),
            id_parameter,
            has_create: has(Action::Create),
            ..Collection::default()
        };
        let schemas = &self.schemas;
        let mut items = candidates
            .iter()
            .filter(|candidate| candidate.action != Action::Delete)
            .filter_map(|candidate| {
                let body = Shape::of(
                    self.operations[candidate.operation].responses.first()?.content.first()?,
                );
                match candidate.action {
                    Action::List => Some(body.find_list(schemas, &collection)?.1),
                    _ => Some(
                        body.find_item_list(schemas, &collection)
                            .unwrap_or_else(|| body.find_item(schemas, &collection))
                            .1,
                    ),
                }
            });
        collection.item = items.find(|item| !item.names(schemas).is_empty()).unwrap_or_default();
        if on_item.is_none() && collection.item.id_field(schemas, &collection).is_none() {
            return None;
        }
        let bodies = candidates.iter().filter_map(|candidate| {
            self.operations[candidate.operation].body.as_ref()?.content.first()
        });
        let writable = bodies.flat_map(|content| {
            Shape::of(content)
                .unwrap_request(schemas, &collection)
                .entry(schemas)
                .writable_names(schemas)
        });
        collection.writable = writable.collect();
        Some(collection)
    }
}

impl Action {
    pub(super) fn is_on_item(self) -> bool {
        matches!(self, Self::Read | Self::Replace | Self::Update | Self::Delete)
    }
}

/// `/pets/{}`, for `/pets/{id}`, `/pets/{id}/` and `/pets/{id}.json`.
pub(super) fn pattern_of(path: &str) -> String {
    let path = path.split(['?', '#']).next().unwrap_or(path).trim_end_matches('/');
    let mut pieces = path.strip_suffix(".json").unwrap_or(path).split('{');
    let start = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(start, |pattern, piece| {
        pattern + "{}" + piece.split_once('}').map_or("", |(_, rest)| rest)
    })
}

/// The path that a pattern has with these values, which may be more than it needs.
pub(super) fn fill(pattern: &str, parameters: &[(&str, &str)]) -> String {
    let mut pieces = pattern.split("{}");
    let start = pieces.next().unwrap_or_default().to_owned();
    pieces.zip(parameters).fold(start, |path, (piece, (_, value))| path + &segment(value) + piece)
}

/// The value as one segment of a path.
pub(super) fn segment(value: &str) -> String {
    const RESERVED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(value, RESERVED).to_string()
}

fn noun(pattern: &str) -> String {
    stem(pattern.rsplit('/').find(|segment| !segment.contains('{')).unwrap_or_default())
}

/// A stem that the singular and the plural of a name share: `categori`, for `category` and
/// `Categories`.
pub(super) fn stem(name: &str) -> String {
    let name = normalized(name);
    match name.trim_end_matches(['e', 's']) {
        stem if stem.ends_with('y') => format!("{}i", &stem[..stem.len() - 1]),
        stem => stem.to_owned(),
    }
}
