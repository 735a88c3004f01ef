//! Putting a changed file into effect: its rules, routes and certificates together, or none.

use std::path::Path;
use std::sync::Arc;

use arc_swap::ArcSwap;
use tower_weir::PolicyLayer;
use tower_weir::monitor::RuleSource;
use tower_weir_config::{Gateway as Settings, PolicyError, PolicyFile, WatchList};
use tower_weir_core::LayerKind;

use crate::changes::{RouteTables, needs_restart};
use crate::compile::{Compiled, tls_files};
use crate::gateway::Snapshot;
use crate::tls::ServerCertificate;
use crate::upstream::Registry;

pub(crate) struct Reloader {
    snapshot: Arc<ArcSwap<Snapshot>>,
    policy: PolicyLayer,
    upstreams: Registry,
    certificate: Option<Arc<ServerCertificate>>,
    at_start: Settings,
    routes: RouteTables,
    /// The routes and their upstreams' health, in the policy's monitor.
    in_monitor: RuleSource,
}

impl Reloader {
    pub(crate) fn new(
        file: &PolicyFile,
        compiled: Compiled,
        policy: &PolicyLayer,
        snapshot: &Arc<ArcSwap<Snapshot>>,
        certificate: Option<Arc<ServerCertificate>>,
    ) -> Self {
        let mut reloader = Self {
            snapshot: snapshot.clone(),
            policy: policy.clone(),
            upstreams: Registry::default(),
            certificate,
            at_start: (*file.gateway).clone(),
            routes: RouteTables::of(file),
            in_monitor: policy.monitor().source("upstreams"),
        };
        reloader.adopt(compiled);
        reloader
    }

    pub(crate) fn reload(&mut self, path: &Path, files: &mut WatchList) {
        let read = PolicyFile::read_non_empty(path);
        if files.is_being_written() {
            return;
        }
        let result = read.and_then(|file| {
            // Files are watched before they are read, so that a fix made meanwhile is seen.
            let for_tls = tls_files(&file);
            for other in for_tls.iter().chain(&file.referenced_files()) {
                files.add(other);
            }
            self.apply(&file)?;
            // A policy that has loaded follows its other files by itself.
            files.retain(|watched| watched == path || for_tls.iter().any(|it| it == watched));
            Ok(())
        });
        self.policy.report_reload(result.as_ref().err());
    }

    fn apply(&mut self, file: &PolicyFile) -> Result<(), PolicyError> {
        let rules = self.policy.prepare(file)?;
        let compiled = Compiled::to_serve(file, self.upstreams.successor())?;
        self.snapshot.store(Arc::new(Snapshot::new(rules.layer(), &compiled)));
        self.policy = rules.commit();
        let waiting = needs_restart(&self.at_start, &file.gateway);
        if !waiting.is_empty() {
            let keys = waiting.join(", ");
            tracing::warn!(
                "`[gateway]` has changed: restart to apply it ({keys}); the rest is in effect"
            );
        }
        let old_routes = std::mem::replace(&mut self.routes, RouteTables::of(file));
        self.in_monitor.describe_reload(self.routes.changes_since(&old_routes), waiting);
        self.close_breakers_of_removed_routes(&old_routes);
        self.adopt(compiled);
        Ok(())
    }

    /// No request will come to probe them, so they would stay open for ever.
    fn close_breakers_of_removed_routes(&self, old: &RouteTables) {
        let policy = self.policy.handle();
        let rules = policy.rules();
        let breakers =
            rules.iter().filter(|rule| rule.reporter().kind() == LayerKind::CircuitBreaker);
        for rule in breakers.filter_map(|rule| policy.circuit_breaker(rule.name())) {
            rule.reset_routes(|name| old.has_breaker(name) && !self.routes.has_breaker(name));
        }
    }

    fn adopt(&mut self, compiled: Compiled) {
        if let (Some(certificate), Some(renewed)) = (&self.certificate, &compiled.certificate) {
            certificate.replace(renewed);
        }
        self.in_monitor.replace_routes(compiled.upstreams.meters.all());
        self.in_monitor.replace(compiled.upstream_health, []);
        self.upstreams = compiled.upstreams;
        self.upstreams.start_health_checks();
    }
}
