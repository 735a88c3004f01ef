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
use crate::{Limits, Standing};

/// One set of limits in a running layer, with its counts.
///
/// A key is given as its value: text for a header, cookie, query value or route, a tuple for a
/// combination, and `key::group_of(address)` for a client. A layer without keys ignores it.
pub struct Plan {
    pub(super) limiter: Arc<Limiter>,
    pub(super) headers: bool,
    pub(super) true_cost: Option<TrueCost>,
    writer: ArcSwap<FieldWriter>,
    changing: Mutex<()>,
}

impl Plan {
    pub(super) fn new(
        limiter: Arc<Limiter>,
        layer: &str,
        fields: Fields,
        headers: bool,
        true_cost: Option<TrueCost>,
    ) -> Self {
        let in_bytes = matches!(true_cost, Some(TrueCost::BodyBytes));
        let writer = FieldWriter::new(layer, fields, in_bytes, &limiter.limits());
        let writer = ArcSwap::from_pointee(writer);
        Self { limiter, headers, true_cost, writer, changing: Mutex::new(()) }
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
        self.writer.store(Arc::new(self.writer.load().for_limits(&limits)));
        self.limiter.set_limits(limits);
        Ok(())
    }

    /// What a key has left, without taking any.
    pub fn peek(&self, key: &(impl Hash + ?Sized)) -> Standing {
        self.limiter.standing(self.id(key))
    }

    /// Forgets what a key has used.
    pub fn reset(&self, key: &(impl Hash + ?Sized)) {
        self.limiter.reset(self.id(key));
    }

    /// Counts `cost` against a key, even past the limit.
    pub fn charge(&self, key: &(impl Hash + ?Sized), cost: u64) {
        self.limiter.charge(self.id(key), cost);
    }

    fn id(&self, key: &(impl Hash + ?Sized)) -> KeyId {
        if self.limiter.keys().is_some() { KeyId::of(key) } else { KeyId::EVERYONE }
    }

    pub(super) fn write_fields(&self, key: KeyId, headers: &mut HeaderMap) {
        self.writer.load().write(|| self.limiter.standing(key), headers);
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Plan").field(&self.limits()).finish()
    }
}
