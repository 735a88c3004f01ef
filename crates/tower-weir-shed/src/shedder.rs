//! Load shedding without tower.

use tower_weir_concurrency::Caller;
use tower_weir_concurrency::gate::{Entry, acquire};
use tower_weir_core::Refusal;

use crate::{LoadShedHandle, LoadShedLayer, LoadShedPermit};

/// A load shedder for any work. Clones share their slots.
///
/// For settings, build a [`LoadShedLayer`] and take its [`shedder`](LoadShedLayer::shedder).
///
/// ```
/// # use tower_weir_core::{Outcome, Refusal};
/// # use tower_weir_shed::LoadShedder;
/// # async fn render() {}
/// async fn job(shedder: &LoadShedder) -> Result<(), Refusal> {
///     let permit = shedder.acquire().await?;
///     render().await;
///     permit.finish(Outcome::Success);
///     Ok(())
/// }
/// ```
#[derive(Clone, Debug)]
pub struct LoadShedder(pub(crate) LoadShedHandle);

impl LoadShedder {
    /// A shedder with no bounds of the operator's.
    pub fn new() -> Self {
        LoadShedLayer::new().shedder()
    }

    /// Takes a slot, waiting for one if need be.
    pub async fn acquire(&self) -> Result<LoadShedPermit, Refusal> {
        self.acquire_as(Caller::default()).await
    }

    /// Takes a slot, waiting for one with the caller's priority, tenant and timeout.
    pub async fn acquire_as(&self, caller: Caller) -> Result<LoadShedPermit, Refusal> {
        let overflow = || self.0.overflow(|| caller);
        acquire(&self.0, || self.0.gate.try_enter().map_or_else(overflow, Entry::Admitted)).await
    }

    /// A handle that reads this shedder's statistics and changes its settings as it runs.
    pub fn handle(&self) -> LoadShedHandle {
        self.0.clone()
    }
}

impl Default for LoadShedder {
    fn default() -> Self {
        Self::new()
    }
}
