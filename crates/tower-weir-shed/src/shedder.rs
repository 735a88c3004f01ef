//! Load shedding without tower.

use tower_weir_concurrency::Caller;
use tower_weir_core::Refusal;

use crate::guard::Entered;
use crate::scheduler::RouteKey;
use crate::{LoadShedHandle, LoadShedLayer, LoadShedPermit};

const ROUTE: RouteKey<'_> = RouteKey::Named { method: "", name: "(direct calls)" };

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
    /// A shedder with the default settings.
    pub fn new() -> Self {
        LoadShedLayer::new().shedder()
    }

    /// Takes a slot, waiting for one if need be.
    pub async fn acquire(&self) -> Result<LoadShedPermit, Refusal> {
        self.acquire_as(Caller::default()).await
    }

    /// Takes a slot, waiting for one with the caller's priority, tenant and timeout.
    pub async fn acquire_as(&self, caller: Caller) -> Result<LoadShedPermit, Refusal> {
        if !self.0.reporter().is_enabled() {
            return Ok(LoadShedPermit::default());
        }
        let result = match self.0.enter(&ROUTE, || caller) {
            None => Ok(LoadShedPermit::default()),
            Some(Entered::Running(permit)) => Ok(permit),
            Some(Entered::Waiting(call)) => call.wait().await,
            Some(Entered::Refused(refusal)) => Err(refusal),
        };
        match self.0.finish_wait(result.map_err(Into::into)) {
            Ok(permit) => Ok(permit.unwrap_or_default()),
            Err(response) => Err(response.refusal.clone()),
        }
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
