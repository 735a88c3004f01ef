//! The upstreams of a policy, which routes share and a reload keeps.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use http::uri::Scheme;
use tower_weir::CircuitBreakerLayer;
use tower_weir_config::{Health, Protocol, Route, SourceFile, Timeout, UpstreamUrl};

use super::{HealthCheck, Settings, Upstream};
use crate::meters::Meters;
use crate::tls::{Authorities, Connector};

const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const DEFAULT_FAILURES: u32 = 5;
const DEFAULT_OPEN_FOR: Duration = Duration::from_secs(5);
const DEFAULT_CHECK_INTERVAL: Duration = Duration::from_secs(2);
const DEFAULT_SLOW_START: Duration = Duration::from_secs(10);

/// All that an upstream is made from. Routes with equal specs share one upstream.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Spec {
    url: UpstreamUrl,
    protocol: Option<Protocol>,
    connect_timeout: Option<Timeout>,
    health: Health,
    check: Option<HealthCheck>,
    authorities: Option<Arc<Authorities>>,
}

#[derive(Default)]
pub(crate) struct Registry {
    inherited: HashMap<Spec, Arc<Upstream>>,
    in_use: HashMap<Spec, Arc<Upstream>>,
    authorities: HashMap<Option<PathBuf>, Arc<Authorities>>,
    pub(crate) meters: Meters,
}

impl Registry {
    /// For the next policy. Upstreams that it leaves as they are keep their connections and health.
    pub(crate) fn successor(&self) -> Self {
        Self { inherited: self.in_use.clone(), meters: self.meters.successor(), ..Self::default() }
    }

    /// Lets go of the upstreams that only the last policy had.
    pub(crate) fn finish(&mut self) {
        self.inherited.clear();
        self.meters.finish();
    }

    /// For a policy that has gone into effect: one that is only checked must call no one.
    pub(crate) fn start_health_checks(&self) {
        self.in_use.values().for_each(Upstream::start_health_check);
    }

    pub(crate) fn get(
        &mut self,
        url: &UpstreamUrl,
        route: &Route,
        source: &SourceFile,
    ) -> Result<Arc<Upstream>, String> {
        let ca = route.ca.as_ref().map(|ca| source.resolve(ca));
        let spec = Spec {
            url: url.clone(),
            protocol: route.protocol,
            connect_timeout: route.connect_timeout,
            health: route.health.clone().unwrap_or_default(),
            check: health_check(route),
            authorities: (url.scheme == Scheme::HTTPS).then(|| self.authorities(ca)).transpose()?,
        };
        let upstream = match self.in_use.get(&spec).or(self.inherited.get(&spec)) {
            Some(known) => known.clone(),
            None => Arc::new(spec.build()?),
        };
        self.in_use.insert(spec, upstream.clone());
        Ok(upstream)
    }

    fn authorities(&mut self, file: Option<PathBuf>) -> Result<Arc<Authorities>, String> {
        if let Some(known) = self.authorities.get(&file) {
            return Ok(known.clone());
        }
        let read = Arc::new(Authorities::read(file.as_deref())?);
        Ok(self.authorities.entry(file).or_insert(read).clone())
    }
}

fn health_check(route: &Route) -> Option<HealthCheck> {
    let health = route.health.as_ref()?;
    let headers = route.request_headers.set.iter();
    Some(HealthCheck {
        path: health.path.clone()?.0,
        every: health.every.map_or(DEFAULT_CHECK_INTERVAL, |time| time.0),
        headers: headers.map(|(name, value)| (name.clone(), value.0.clone())).collect(),
    })
}

impl Spec {
    fn build(&self) -> Result<Upstream, String> {
        let Self { url, protocol, connect_timeout, health, check, authorities } = self.clone();
        let name = url.to_string();
        let breakers = CircuitBreakerLayer::builder()
            .name(name.clone())
            .consecutive_failures(health.failures.map_or(DEFAULT_FAILURES, NonZeroU32::get))
            .open_for(health.open_for.map_or(DEFAULT_OPEN_FOR, |time| time.0))
            .probes(1)
            .build()
            .map_err(|error| error.to_string())?;
        let settings = Settings {
            name: name.into(),
            own_host: HeaderValue::from_str(url.authority.as_str()).map_err(|it| it.to_string())?,
            protocol,
            tls: authorities.map(|it| Connector::new(url.authority.host(), &it)).transpose()?,
            connect_timeout: connect_timeout.map_or(DEFAULT_CONNECT_TIMEOUT, |time| time.0),
            slow_start: health.slow_start.map_or(DEFAULT_SLOW_START, |time| time.0),
            breakers,
            warnings: Default::default(),
            url,
        };
        Ok(Upstream::new(settings, check))
    }
}
