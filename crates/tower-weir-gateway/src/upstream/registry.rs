//! The upstreams of a policy, which routes share and a reload keeps.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use http::uri::Scheme;
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use tower_weir::{AnyHandle, CircuitBreakerLayer};
use tower_weir_config::{Health, Protocol, Route, SourceFile, Timeout, UpstreamUrl};

use super::Upstream;
use super::dial::Dialer;
use crate::tls::{self, Connector};

type Authorities = Arc<[CertificateDer<'static>]>;

/// All that an upstream is made from.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Recipe {
    url: UpstreamUrl,
    protocol: Option<Protocol>,
    connect_timeout: Option<Timeout>,
    health: Health,
    authorities: Option<Authorities>,
}

#[derive(Default)]
pub(crate) struct Registry {
    inherited: HashMap<Recipe, Arc<Upstream>>,
    in_use: HashMap<Recipe, Arc<Upstream>>,
    authorities: HashMap<Option<PathBuf>, Authorities>,
}

impl Registry {
    /// For the next policy. Upstreams that it leaves as they are keep their connections and health.
    pub(crate) fn successor(&self) -> Self {
        Self { inherited: self.in_use.clone(), ..Self::default() }
    }

    /// Lets go of the upstreams that only the last policy had.
    pub(crate) fn finish(&mut self) {
        self.inherited.clear();
    }

    pub(crate) fn get(
        &mut self,
        url: &UpstreamUrl,
        route: &Route,
        source: &SourceFile,
    ) -> Result<Arc<Upstream>, String> {
        let ca = route.ca.as_ref().map(|ca| source.resolve(ca));
        let recipe = Recipe {
            url: url.clone(),
            protocol: route.protocol,
            connect_timeout: route.connect_timeout,
            health: route.health.unwrap_or_default(),
            authorities: (url.scheme == Scheme::HTTPS).then(|| self.authorities(ca)).transpose()?,
        };
        let upstream = match self.in_use.get(&recipe).or(self.inherited.get(&recipe)) {
            Some(known) => known.clone(),
            None => Arc::new(recipe.make()?),
        };
        self.in_use.insert(recipe, upstream.clone());
        Ok(upstream)
    }

    fn authorities(&mut self, file: Option<PathBuf>) -> Result<Authorities, String> {
        if let Some(known) = self.authorities.get(&file) {
            return Ok(known.clone());
        }
        let read = tls::read_authorities(file.as_deref())?.into();
        Ok(self.authorities.entry(file).or_insert(read).clone())
    }
}

impl Recipe {
    fn make(&self) -> Result<Upstream, String> {
        let (authority, name) = (&self.url.authority, self.url.to_string());
        let tls = self.authorities.as_ref().map(|authorities| {
            let mut trusted = RootCertStore::empty();
            trusted.add_parsable_certificates(authorities.iter().cloned());
            Connector::new(authority.host(), &Arc::new(trusted))
        });
        let port = authority.port_u16().unwrap_or(if tls.is_some() { 443 } else { 80 });
        let or_five_seconds =
            |set: Option<Timeout>| set.map_or(Duration::from_secs(5), |time| time.0);
        let layer = CircuitBreakerLayer::builder()
            .name(name.clone())
            .consecutive_failures(self.health.failures.map_or(5, NonZeroU32::get))
            .open_for(or_five_seconds(self.health.open_for))
            .probes(1)
            // Lateness is the route's to judge, and a permit may last as long as a stream.
            .slow_call(Duration::from_secs(365 * 24 * 3600))
            .build()
            .map_err(|error| error.to_string())?;
        Ok(Upstream {
            health: layer.handle().breaker(&name),
            health_report: AnyHandle::from(&layer),
            name: name.into(),
            unanswered_since: Default::default(),
            warnings: Default::default(),
            url: self.url.clone(),
            own_host: HeaderValue::from_str(authority.as_str())
                .map_err(|error| error.to_string())?,
            protocol: self.protocol,
            dialer: Dialer::new(
                format!("{}:{port}", authority.host()),
                tls.transpose()?,
                or_five_seconds(self.connect_timeout),
            ),
            http1: Default::default(),
            http2: Default::default(),
            tidying: Default::default(),
        })
    }
}
