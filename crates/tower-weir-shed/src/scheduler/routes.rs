//! Finding a request's route, in a table whose size is bounded whatever arrives.

use std::ops::{Index, IndexMut};

use foldhash::HashMap;
use slab::Slab;

use super::paths::{self, Vocabulary};
use super::route::Route;

/// Routes beyond this many share one window.
const MAX_ROUTES: usize = 2_048;
/// A route or a word that no request has used for this many seconds is forgotten.
const IDLE: f64 = 600.0;
/// Callers choose the paths, so only this many characters of a name go into events.
const MAX_NAME: usize = 120;
/// The hash of the route that the others share when the table is full.
const OVERFLOW: u64 = 0;

pub(super) type RouteId = usize;

/// What a request says of its route.
#[derive(Clone, Copy, Debug)]
pub(crate) enum RouteKey<'a> {
    /// A router has named it. The `method` is empty for reads.
    Named { method: &'a str, name: &'a str },
    /// It is to be learned from the path, `within` a wider route or none.
    Path { method: &'a str, within: &'a str, path: &'a str },
    /// The hash of the user's own key.
    Custom(u64),
}

impl RouteKey<'_> {
    /// The hash of the route, provided that every word in the path has been learned.
    #[inline]
    pub(crate) fn hash(&self) -> u64 {
        match *self {
            Self::Named { method, name } => paths::hash_of((method, name)),
            Self::Path { method, within, path } => {
                paths::segments(path).fold(paths::hash_of((within, method)), paths::extend)
            }
            Self::Custom(hash) => hash,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Routes {
    routes: Slab<Route>,
    by_hash: HashMap<u64, RouteId>,
    vocabulary: Vocabulary,
    swept_at: f64,
    /// How many routes have been made for custom keys, whose values must not appear in names.
    custom_keys: u64,
}

impl Routes {
    /// Finds or makes a request's route, and returns its hash too.
    pub(super) fn find(&mut self, now: f64, key: &RouteKey<'_>) -> (RouteId, u64) {
        if now - self.swept_at > IDLE {
            self.sweep(now);
        }
        let (hash, segments) = match *key {
            RouteKey::Path { method, within, path } => {
                self.vocabulary.classify(now, paths::hash_of((within, method)), path)
            }
            RouteKey::Named { .. } | RouteKey::Custom(_) => (key.hash(), Default::default()),
        };
        let id = match self.by_hash.get(&hash) {
            Some(&id) => id,
            None if self.routes.len() >= MAX_ROUTES => self.insert(now, OVERFLOW, "(other routes)"),
            None => {
                let name = self.name(key, &segments);
                self.insert(now, hash, &name)
            }
        };
        self.routes[id].used_at = now;
        (id, hash)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (RouteId, &Route)> {
        self.routes.iter()
    }

    fn insert(&mut self, now: f64, hash: u64, name: &str) -> RouteId {
        *self
            .by_hash
            .entry(hash)
            .or_insert_with(|| self.routes.insert(Route::new(name.into(), now)))
    }

    fn name(&mut self, key: &RouteKey<'_>, segments: &[&str]) -> String {
        let name = match *key {
            RouteKey::Named { method, name } => format!("{method} {name}"),
            RouteKey::Path { method, within, .. } => {
                let path = segments.join("/");
                let path = path.trim_end_matches('/');
                // A wider route that is a path itself adds nothing to the name.
                let within = if within.starts_with('/') { "" } else { within };
                format!("{method} /{path} {within}")
            }
            RouteKey::Custom(_) => {
                self.custom_keys += 1;
                format!("key {}", self.custom_keys)
            }
        };
        name.trim().chars().take(MAX_NAME).collect()
    }

    fn sweep(&mut self, now: f64) {
        self.swept_at = now;
        self.vocabulary.forget_before(now - IDLE);
        self.routes.retain(|_, route| {
            route.calls > 0 || route.used_at >= now - IDLE || route.controller.is_steering(now)
        });
        self.by_hash.retain(|_, &mut id| self.routes.contains(id));
    }

    pub(super) fn get(&self, id: RouteId) -> Option<&Route> {
        self.routes.get(id)
    }
}

impl Index<RouteId> for Routes {
    type Output = Route;

    fn index(&self, id: RouteId) -> &Route {
        &self.routes[id]
    }
}

impl IndexMut<RouteId> for Routes {
    fn index_mut(&mut self, id: RouteId) -> &mut Route {
        &mut self.routes[id]
    }
}
