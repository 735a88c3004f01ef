//! The items that a stateful mock remembers.

use indexmap::IndexMap;
use parking_lot::{Mutex, MutexGuard};

use crate::json::{Json, Text};

const MAX_ITEMS: usize = 10_000;
/// By [`Json::size`].
const MAX_BYTES: usize = 32 << 20;

#[derive(Default)]
pub(crate) struct Store(Mutex<Items>);

#[derive(Default)]
pub(super) struct Items {
    /// By path, oldest first. A deleted item stays as a tombstone, so that the paths under it are
    /// 404 and a cursor that names it keeps its place.
    by_path: IndexMap<String, Item>,
    bytes: usize,
    last_serial: u64,
}

#[derive(Clone)]
pub(super) struct Item {
    pub(super) id: Json,
    /// The path of the collection that it is stored in.
    pub(super) collection: Text,
    /// The path that it was posted to: `/projects/1/tasks`, for an item of `/tasks`.
    pub(super) posted_to: Text,
    /// Counts creations from 1, and seeds what is generated for the item.
    pub(super) serial: u64,
    /// The fields that the mock made up, which outlast a `PUT`.
    pub(super) generated: Json,
    /// All its fields. `None` once it is deleted.
    pub(super) fields: Option<Json>,
}

impl Store {
    pub(crate) fn clear(&self) {
        *self.lock() = Items::default();
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Items> {
        self.0.lock()
    }
}

impl Item {
    pub(super) fn path(&self) -> String {
        item_path(&self.collection, &self.id.to_text())
    }

    fn is_under(&self, prefix: &str) -> bool {
        self.collection.starts_with(prefix) || self.posted_to.starts_with(prefix)
    }

    fn size(&self) -> usize {
        let paths = 2 * self.collection.len() + self.posted_to.len() + self.id.size();
        paths + self.generated.size() + self.fields.as_ref().map_or(0, Json::size)
    }
}

pub(super) fn item_path(collection: &str, id: &str) -> String {
    format!("{collection}/{}", super::collection::segment(id))
}

impl Items {
    pub(super) fn next_serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    pub(super) fn get(&self, path: &str) -> Option<&Item> {
        self.by_path.get(path).filter(|item| item.fields.is_some())
    }

    /// Whether an item has this path, or had it.
    pub(super) fn is_used(&self, path: &str) -> bool {
        self.by_path.contains_key(path)
    }

    /// The items that are in this collection or were posted to it, with their tombstones.
    pub(super) fn list<'a>(&'a self, path: &str) -> impl Iterator<Item = &'a Item> {
        self.by_path
            .values()
            .filter(move |item| *item.collection == *path || *item.posted_to == *path)
    }

    /// The deleted item that this path lies under, if any.
    pub(super) fn deleted_ancestor<'a>(&self, path: &'a str) -> Option<&'a str> {
        let mut ancestors = path.match_indices('/').map(|(at, _)| &path[..at]);
        ancestors
            .find(|ancestor| self.by_path.get(*ancestor).is_some_and(|item| item.fields.is_none()))
    }

    /// Adds or replaces an item. Past a limit the oldest are forgotten, a tenth at a time, because
    /// each removal from the front shifts all the rest.
    pub(super) fn put(&mut self, item: Item) {
        let path = item.path();
        self.bytes += item.size();
        if let Some(earlier) = self.by_path.insert(path, item) {
            self.bytes -= earlier.size();
        }
        while self.by_path.len() > MAX_ITEMS || self.bytes > MAX_BYTES {
            let count = self.by_path.len().div_ceil(10);
            self.bytes -= self.by_path.drain(..count).map(|(_, item)| item.size()).sum::<usize>();
            tracing::debug!(count, "the mock's store is full, and forgets its oldest items");
        }
    }

    /// Gives an item another id, and moves all that is under it. The caller puts the item back.
    pub(super) fn rename(&mut self, item: &mut Item, id: Json) {
        let old = item.path() + "/";
        let children: Vec<_> =
            self.by_path.values().filter(|child| child.is_under(&old)).cloned().collect();
        self.delete(item);
        item.id = id;
        let moved = |path: &Text| {
            path.strip_prefix(&old)
                .map_or(path.clone(), |rest| format!("{}/{rest}", item.path()).into())
        };
        for child in children {
            self.put(Item {
                collection: moved(&child.collection),
                posted_to: moved(&child.posted_to),
                ..child
            });
        }
    }

    /// Deletes an item and all that was created under it.
    pub(super) fn delete(&mut self, item: &Item) {
        let inside = item.path() + "/";
        self.by_path.retain(|_, child| {
            let is_child = child.is_under(&inside);
            self.bytes -= if is_child { child.size() } else { 0 };
            !is_child
        });
        self.put(Item { generated: Json::Null, fields: None, ..item.clone() });
    }
}
