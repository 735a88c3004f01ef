//! Limits on the speed of bodies.

mod byte_rate;
mod guard;
mod pacer;

use std::sync::Arc;

use tower_weir_core::key::Key;
use tower_weir_core::table::{DEFAULT_MAX_KEYS, check_max_keys};
use tower_weir_core::{BuildError, CommonSettings, common_settings, guard_layer};

pub use self::byte_rate::ByteRate;
pub use self::guard::{BandwidthGuard, BandwidthPermit};
use self::guard::{Channels, check_speed};
use self::pacer::Channel;

guard_layer! {
    /// Paces request and response bodies, without copying or buffering them.
    ///
    /// Streams that share a limit take equal turns at it. Request bodies are paced when they are
    /// axum's or tonic's `Body`.
    ///
    /// ```
    /// # use tower_weir_core::key;
    /// # use tower_weir_rate::BandwidthLayer;
    /// let for_each_client = BandwidthLayer::builder()
    ///     .download("2Mbit/s".parse()?)
    ///     .upload("256KiB/s".parse()?)
    ///     .key(key::client_ip())
    ///     .build()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub struct BandwidthLayer(BandwidthGuard);

    /// A service behind a [`BandwidthLayer`].
    pub struct Bandwidth<S>;

    /// The live handle of a [`BandwidthLayer`]. See also [`BandwidthGuard`].
    pub struct BandwidthHandle;
}

impl BandwidthLayer {
    /// A builder, which needs a speed for one direction or both.
    pub fn builder() -> BandwidthBuilder {
        BandwidthBuilder::default()
    }
}

/// Settings for a [`BandwidthLayer`].
#[derive(Debug, Default)]
#[must_use]
pub struct BandwidthBuilder {
    settings: CommonSettings,
    download: Option<ByteRate>,
    upload: Option<ByteRate>,
    key: Option<Key>,
    max_keys: Option<usize>,
    replaces: Option<Arc<Channels>>,
}

impl BandwidthBuilder {
    common_settings!(without refusals);

    /// The speed of response bodies, all together.
    pub fn download(self, speed: ByteRate) -> Self {
        Self { download: Some(speed), ..self }
    }

    /// The speed of request bodies, all together.
    pub fn upload(self, speed: ByteRate) -> Self {
        Self { upload: Some(speed), ..self }
    }

    /// Gives each key the whole speed, to share among its own streams.
    pub fn key(self, key: impl Into<Key>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// The most keys to hold in each direction, 1,048,576 by default.
    pub fn max_keys(self, max_keys: usize) -> Self {
        Self { max_keys: Some(max_keys), ..self }
    }

    /// Takes over the streams, statistics, name and clock of a layer that this one replaces.
    pub fn replacing(mut self, old: &BandwidthHandle) -> Self {
        self.settings.replaces = Some(old.reporter().clone());
        Self { replaces: Some(old.channels.clone()), ..self }
    }

    /// The layer, or the setting that cannot work.
    pub fn build(self) -> Result<BandwidthLayer, BuildError> {
        let Self { settings, download, upload, key, max_keys, replaces } = self;
        let speeds = (check_speed("download", download)?, check_speed("upload", upload)?);
        if speeds == (None, None) {
            return Err(BuildError::new(
                "download",
                "give a speed for `download`, `upload` or both",
            ));
        }
        key.iter().try_for_each(Key::check)?;
        let max_keys = check_max_keys(max_keys.unwrap_or(DEFAULT_MAX_KEYS))?;
        let max_keys = key.as_ref().map(|_| max_keys);
        let handle = settings.build(tower_weir_core::LayerKind::Bandwidth, |reporter| {
            let (old, clock) = (replaces.as_deref(), reporter.clock());
            let channels = Channels {
                upload: Channel::new(old.map(|old| &old.upload), upload, max_keys, clock),
                download: Channel::new(old.map(|old| &old.download), download, max_keys, clock),
                reporter: reporter.clone(),
            };
            Ok(BandwidthGuard { key, channels: Arc::new(channels) })
        });
        handle.map(BandwidthLayer)
    }
}
