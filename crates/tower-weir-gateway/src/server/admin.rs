//! The admin page, the metrics and the health check, on an address and a thread of their own.

use std::io;
use std::num::{NonZeroU16, NonZeroU32};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use axum::routing::get;
use http::StatusCode;
use tower_weir::Monitor;
use tower_weir_config::{Address, Gateway as Settings};

use super::{Server, Serving};

pub(crate) struct Admin {
    server: Server,
    monitor: Monitor,
}

pub(crate) struct StartedAdmin {
    _serving: Serving,
    is_draining: Arc<AtomicBool>,
}

impl Admin {
    pub(crate) fn bind(address: Address, monitor: Monitor) -> io::Result<Self> {
        let settings = Settings {
            listen: Some(address),
            threads: NonZeroU16::new(1),
            max_connections: NonZeroU32::new(32),
            ..Settings::default()
        };
        Ok(Self { server: Server::with_settings(&settings, 0)?, monitor })
    }

    pub(crate) fn start(self) -> io::Result<StartedAdmin> {
        let is_draining = Arc::new(AtomicBool::new(false));
        let seen = is_draining.clone();
        let health = get(async move || match seen.load(Relaxed) {
            false => (StatusCode::OK, "ok\n"),
            true => (StatusCode::SERVICE_UNAVAILABLE, "draining\n"),
        });
        tracing::info!("the admin page is at http://{}", self.server.local_addr());
        let serving = self.server.start(self.monitor.router().route("/healthz", health))?;
        Ok(StartedAdmin { _serving: serving, is_draining })
    }
}

impl StartedAdmin {
    pub(crate) fn report_draining(&self) {
        self.is_draining.store(true, Relaxed);
    }
}
