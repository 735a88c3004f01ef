//! Putting a changed file into effect: its rules, routes and certificates together, or none.

use std::path::Path;
use std::sync::Arc;

use arc_swap::ArcSwap;
use tower_weir::PolicyLayer;
use tower_weir::monitor::RuleSource;
use tower_weir_config::{Gateway as Settings, PolicyError, PolicyFile, WatchList};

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
    /// Made for the first upstream that can be ejected, as a monitor has a thread.
    shown_upstreams: Option<RuleSource>,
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
            shown_upstreams: None,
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
            let named = tls_files(&file);
            files.retain(|watched| watched == path || named.iter().any(|named| named == watched));
            named.iter().for_each(|named| files.add(named));
            // The policy follows its other files by itself, but only once it has loaded.
            let watch_the_rest =
                |_: &_| file.referenced_files().iter().for_each(|it| files.add(it));
            self.apply(&file).inspect_err(watch_the_rest)
        });
        self.policy.report_reload(result.as_ref().err());
    }

    fn apply(&mut self, file: &PolicyFile) -> Result<(), PolicyError> {
        let rules = self.policy.prepare(file)?;
        let compiled = Compiled::to_serve(file, self.upstreams.successor())?;
        self.snapshot.store(Arc::new(Snapshot::new(rules.layer(), &compiled)));
        self.policy = rules.commit();
        if needs_restart(&self.at_start, &file.gateway) {
            tracing::warn!("`[gateway]` has changed: restart to apply it; the rest is in effect");
        }
        self.adopt(compiled);
        Ok(())
    }

    fn adopt(&mut self, compiled: Compiled) {
        if let (Some(certificate), Some(renewed)) = (&self.certificate, &compiled.certificate) {
            certificate.replace(renewed);
        }
        if !compiled.upstream_health.is_empty() {
            self.shown_upstreams.get_or_insert_with(|| self.policy.monitor().source("upstreams"));
        }
        if let Some(shown) = &self.shown_upstreams {
            shown.replace(compiled.upstream_health, []);
        }
        self.upstreams = compiled.upstreams;
        self.upstreams.start_health_checks();
    }
}

fn needs_restart(running: &Settings, wanted: &Settings) -> bool {
    let fixed_part = |settings: &Settings| {
        let rest = Settings { tls: None, response_headers: Default::default(), ..settings.clone() };
        (settings.tls.is_some(), rest)
    };
    fixed_part(running) != fixed_part(wanted)
}
