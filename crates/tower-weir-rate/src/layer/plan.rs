//! One set of limits in a layer, with its counts.

use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use arc_swap::ArcSwap;
use http::HeaderMap;
use parking_lot::Mutex;
use tower_weir_core::BuildError;
use tower_weir_core::key::KeyId;

use super::Fields;
use super::fields::FieldWriter;
use super::permit::TrueCost;
use crate::limiter::Limiter;
use crate::shared::SharedLimiter;
use crate::{Charge, Limits, Standing};

/// One set of limits in a running layer, with its counts.
///
/// A key is given as its value: text for a header, cookie, query value or route, a tuple for a
/// combination, and `key::group_of(address)` for a client. A layer without keys ignores it.
pub struct Plan {
    pub(super) limiter: Arc<Limiter>,
    /// If there is one, it does the counting, and `limiter` only holds the limits.
    pub(super) shared: Option<Arc<SharedLimiter>>,
    pub(super) headers: bool,
    pub(super) true_cost: Option<TrueCost>,
    writer: ArcSwap<FieldWriter>,
    changing: Mutex<()>,
}

impl Plan {
    pub(super) fn new(
        limiter: Arc<Limiter>,
        shared: Option<Arc<SharedLimiter>>,
        layer: &str,
        fields: Fields,
        headers: bool,
        true_cost: Option<TrueCost>,
    ) -> Self {
        let in_bytes = matches!(true_cost, Some(TrueCost::BodyBytes));
        let writer = FieldWriter::new(layer, fields, in_bytes, &limiter.limits());
        let writer = ArcSwap::from_pointee(writer);
        Self { limiter, shared, headers, true_cost, writer, changing: Mutex::new(()) }
    }

    /// The limits in force.
    pub fn limits(&self) -> Limits {
        self.limiter.limits()
    }

    /// Changes the limits, keeping what has been counted.
    pub fn set_limit(&self, limits: impl Into<Limits>) -> Result<(), BuildError> {
        let limits = limits.into();
        limits.check()?;
        let _one_at_a_time = self.changing.lock();
        self.shared.iter().try_for_each(|shared| shared.set_limits(&limits))?;
        self.writer.store(Arc::new(self.writer.load().for_limits(&limits)));
        self.limiter.set_limits(limits);
        Ok(())
    }

    /// What a key has left, without taking any. A shared limit tells what this instance last heard.
    pub fn peek(&self, key: &(impl Hash + ?Sized)) -> Standing {
        self.standing(self.id(key))
    }

    /// As [`peek`](Self::peek), but a shared limit asks its store. `None` if that does not answer.
    pub async fn fetch(&self, key: &(impl Hash + ?Sized)) -> Option<Standing> {
        match &self.shared {
            Some(shared) => shared.fetch(shared.key_of(key)).await,
            None => Some(self.peek(key)),
        }
    }

    /// Forgets what a key has used.
    pub fn reset(&self, key: &(impl Hash + ?Sized)) {
        match &self.shared {
            Some(shared) => shared.reset(shared.key_of(key)),
            None => self.limiter.reset(self.id(key)),
        }
    }

    /// Counts `cost` against a key, even past the limit.
    pub fn charge(&self, key: &(impl Hash + ?Sized), cost: u64) {
        self.count(self.id(key), cost);
    }

    fn id(&self, key: &(impl Hash + ?Sized)) -> KeyId {
        match &self.shared {
            Some(shared) => KeyId::from_bits(shared.key_of(key)),
            None if self.limiter.keys().is_some() => KeyId::of(key),
            None => KeyId::EVERYONE,
        }
    }

    pub(super) fn count(&self, key: KeyId, cost: u64) {
        match &self.shared {
            Some(shared) => shared.charge(key.to_bits(), cost),
            None => self.limiter.charge(key, cost),
        }
    }

    pub(super) fn settle(&self, key: KeyId, charge: Charge, cost: u64) {
        match &self.shared {
            Some(shared) => shared.settle(key.to_bits(), charge, cost),
            None => self.limiter.settle(key, charge, cost),
        }
    }

    fn standing(&self, key: KeyId) -> Standing {
        match &self.shared {
            Some(shared) => shared.standing(key.to_bits()),
            None => self.limiter.standing(key),
        }
    }

    pub(super) fn keys(&self) -> Option<u64> {
        self.shared.as_ref().map_or_else(|| self.limiter.keys(), |shared| shared.keys())
    }

    pub(super) fn waiting(&self) -> u64 {
        self.shared.as_ref().map_or_else(|| self.limiter.waiting(), |shared| shared.waiting())
    }

    pub(super) fn write_fields(&self, key: KeyId, headers: &mut HeaderMap) {
        self.writer.load().write(|| self.standing(key), headers);
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Plan").field(&self.limits()).finish()
    }
}
