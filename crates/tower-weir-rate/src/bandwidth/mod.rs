//! Limits on the speed of bodies.

mod byte_rate;
mod guard;
mod pacer;

use std::sync::Arc;

use tower_weir_core::key::Key;
use tower_weir_core::table::{DEFAULT_MAX_KEYS, check_max_keys};
use tower_weir_core::{BuildError, CommonSettings, LayerKind, common_settings, guard_layer};

pub use self::byte_rate::ByteRate;
pub use self::guard::{BandwidthGuard, BandwidthPermit};
use self::guard::{Links, check_speed};
use self::pacer::Link;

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

    /// Reads and changes a running [`BandwidthLayer`].
    ///
    /// ```
    /// # use tower_weir_rate::{BandwidthLayer, ByteRate};
    /// let layer = BandwidthLayer::builder().download("1MB/s".parse()?).build()?;
    /// layer.handle().set_download(ByteRate::bytes_per_second(250_000))?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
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
    replaces: Option<Arc<Links>>,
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
        Self { replaces: Some(old.links.clone()), ..self }
    }

    /// The layer, or the setting that cannot work.
    pub fn build(self) -> Result<BandwidthLayer, BuildError> {
        self.prepare().inspect(|layer| layer.0.activate())
    }

    /// As `build`, but the layer being replaced is not affected until this one is activated.
    #[doc(hidden)]
    pub fn prepare(self) -> Result<BandwidthLayer, BuildError> {
        let Self { settings, download, upload, key, max_keys, replaces } = self;
        check_speed("download", download)?;
        check_speed("upload", upload)?;
        if download.is_none() && upload.is_none() {
            let problem = "give a speed for `download`, `upload` or both";
            return Err(BuildError::new("download", problem));
        }
        if let Some(key) = &key {
            key.check()?;
        }
        let max_keys = check_max_keys(max_keys.unwrap_or(DEFAULT_MAX_KEYS))?;
        let max_keys = key.as_ref().map(|_| max_keys);
        let handle = settings.prepare(LayerKind::Bandwidth, |reporter| {
            let old = replaces.as_deref();
            let links = Links {
                upload: Link::replacing(old.map(|old| &old.upload), max_keys, reporter.clock()),
                download: Link::replacing(old.map(|old| &old.download), max_keys, reporter.clock()),
                reporter: reporter.clone(),
            };
            Ok(BandwidthGuard { key, upload, download, max_keys, links: Arc::new(links) })
        });
        handle.map(BandwidthLayer)
    }
}
