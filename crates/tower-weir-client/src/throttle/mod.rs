//! Calling a server no faster than it says that it can be called.

mod adaptive;
mod allowance;
mod guard;
mod in_flight;
mod pacer;
mod send_queue;
mod state;

use std::sync::Arc;
use std::time::Duration;

use tower_weir_core::key::Key;
use tower_weir_core::{
    BuildError, Clock, CommonSettings, LayerKind, Nanos, common_settings, guard_layer, nanos,
};

use self::guard::SendQueues;
pub use self::guard::{ThrottleGuard, ThrottlePermit};
use crate::destination::Destinations;

const SECOND: Nanos = 1_000_000_000;

/// The longest wait that a server may demand. It is what the per-minute quotas of most APIs need.
pub(crate) const DEFAULT_MAX_WAIT: Duration = Duration::from_secs(60);

guard_layer! {
    /// Holds a client's calls back as their server asks.
    ///
    /// When the server says to wait, all calls to it wait, and then resume gradually. Quota fields
    /// in its responses keep calls within the quota. If it only refuses, the excess is refused
    /// here, lowest priorities first.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tower_weir_client::ThrottleLayer;
    /// let with_defaults = ThrottleLayer::new();
    ///
    /// let patient = ThrottleLayer::builder().max_wait(Duration::from_secs(3600)).build()?;
    /// # Ok::<(), tower_weir_core::BuildError>(())
    /// ```
    pub struct ThrottleLayer(ThrottleGuard);

    /// A service behind a [`ThrottleLayer`].
    pub struct Throttle<S>;

    /// Reads the statistics of a running [`ThrottleLayer`].
    pub struct ThrottleHandle;
}

impl ThrottleLayer {
    /// A throttle for each host, in which a call waits for at most a minute.
    pub fn new() -> Self {
        Self::builder().build().expect("the default settings are valid")
    }

    /// A builder, for another key or longest wait.
    pub fn builder() -> ThrottleBuilder {
        ThrottleBuilder {
            settings: CommonSettings::default(),
            key: None,
            max_wait: DEFAULT_MAX_WAIT,
        }
    }
}

impl Default for ThrottleLayer {
    fn default() -> Self {
        Self::new()
    }
}

/// Settings for a [`ThrottleLayer`].
#[derive(Debug)]
#[must_use]
pub struct ThrottleBuilder {
    settings: CommonSettings,
    key: Option<Key>,
    max_wait: Duration,
}

impl ThrottleBuilder {
    common_settings!();

    /// Keeps a throttle for each key, in place of each [`destination`](crate::destination).
    pub fn key(self, key: impl Into<Key>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// The longest that a call waits, and that a server may demand: by default a minute.
    ///
    /// While a server demands more, calls are refused at once. After this long, one is let through
    /// to ask again.
    pub fn max_wait(self, max_wait: Duration) -> Self {
        Self { max_wait, ..self }
    }

    /// The layer, or the setting that cannot work.
    pub fn build(self) -> Result<ThrottleLayer, BuildError> {
        let Self { mut settings, key, max_wait } = self;
        let destinations = Destinations::new(key)?;
        // Deadlines are on tokio's clock, so waits must be too.
        settings.clock.get_or_insert_with(Clock::tokio);
        let handle = settings.build(LayerKind::Throttle, |reporter| {
            let queues =
                SendQueues { destinations, max_wait: nanos(max_wait), reporter: reporter.clone() };
            Ok(ThrottleGuard(Arc::new(queues)))
        });
        handle.map(ThrottleLayer)
    }
}
