//! The servers behind the gateway.
//!
//! An [`Upstream`] is one URL in the policy file. It has an [`Endpoint`] for each server that its
//! name leads to, and each endpoint has its own connections, load and health.

mod affinity;
mod check;
mod dial;
mod dns;
mod endpoint;
mod failure;
mod health;
mod http1;
mod http2;
mod registry;
#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Once};
use std::time::Duration;

use http::HeaderValue;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::SetOnce;
use tower_weir::{AnyHandle, CircuitBreakerLayer};
use tower_weir_config::{Protocol, UpstreamUrl};

pub(crate) use self::affinity::{Affinity, AffinitySlot};
use self::check::HealthCheck;
use self::endpoint::Target;
pub(crate) use self::endpoint::{Endpoint, Received};
pub(crate) use self::failure::Failure;
pub(crate) use self::health::Observation;
pub(crate) use self::registry::Registry;
use crate::throttled_log::ThrottledLog;
use crate::tls::Connector;

/// Runs name look-ups and health checks, which must go on whether or not requests come.
static BACKGROUND: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(1).thread_name("weir-upstreams").enable_all();
    builder.build().expect("a thread for name look-ups and health checks")
});

pub(crate) struct Upstream {
    settings: Arc<Settings>,
    /// `host:port`, unless the host is an address.
    dns_name: Option<String>,
    endpoints: Mutex<Vec<Arc<Endpoint>>>,
    /// Grows at the first look-up, and whenever a later one changes `endpoints`.
    version: AtomicU64,
    resolver_started: Once,
    looked_up: SetOnce<()>,
    check: Option<HealthCheck>,
    check_started: Once,
}

/// What the endpoints of one upstream have in common.
struct Settings {
    url: UpstreamUrl,
    /// The URL as text, which is how logs and metrics name the upstream.
    name: Arc<str>,
    own_host: HeaderValue,
    protocol: Option<Protocol>,
    tls: Option<Connector>,
    connect_timeout: Duration,
    slow_start: Duration,
    /// Holds one breaker for each endpoint.
    breakers: CircuitBreakerLayer,
    warnings: ThrottledLog,
}

impl Upstream {
    fn new(settings: Settings, check: Option<HealthCheck>) -> Self {
        let authority = &settings.url.authority;
        let port = authority.port_u16().unwrap_or(if settings.tls.is_some() { 443 } else { 80 });
        let host_and_port = format!("{}:{port}", authority.host());
        let fixed = host_and_port.parse::<SocketAddr>().ok();
        let settings = Arc::new(settings);
        let endpoint = fixed.map(|at| Endpoint::new(&settings, settings.name.clone(), vec![at]));
        Self {
            settings,
            dns_name: fixed.is_none().then_some(host_and_port),
            endpoints: Mutex::new(Vec::from_iter(endpoint)),
            version: AtomicU64::new(0),
            resolver_started: Once::new(),
            looked_up: SetOnce::new(),
            check,
            check_started: Once::new(),
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.settings.name
    }

    /// What the admin page shows of its health.
    pub(crate) fn health_report(&self) -> AnyHandle {
        AnyHandle::from(&self.settings.breakers)
    }

    /// Whether its host is a DNS name, which may lead to any number of endpoints.
    pub(crate) fn is_named(&self) -> bool {
        self.dns_name.is_some()
    }

    pub(crate) fn is_checked(&self) -> bool {
        self.check.is_some()
    }

    pub(crate) fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    pub(crate) fn endpoints(&self) -> Vec<Arc<Endpoint>> {
        self.endpoints.lock().clone()
    }

    /// Starts to follow the name, and waits for the first look-up.
    pub(crate) async fn resolve(self: &Arc<Self>) {
        let Some(name) = &self.dns_name else { return };
        self.resolver_started.call_once(|| {
            BACKGROUND.spawn(dns::follow(Arc::downgrade(self), name.clone()));
        });
        self.looked_up.wait().await;
    }

    fn start_health_check(self: &Arc<Self>) {
        let Some(check) = &self.check else { return };
        self.check_started.call_once(|| {
            BACKGROUND.spawn(check.clone().run(Arc::downgrade(self)));
        });
    }
}
