//! `[[bandwidth]]`, `[[concurrency]]` and `[[load_shed]]`.

use tower_weir_concurrency::{ConcurrencyGuard, ConcurrencyHandle, ConcurrencyLayer};
use tower_weir_config::{BandwidthRule, ConcurrencyRule, KeyChoice, Quantity, ShedRule};
use tower_weir_rate::{BandwidthGuard, BandwidthHandle, BandwidthLayer, ByteRate};
use tower_weir_shed::{LoadShedGuard, LoadShedHandle, LoadShedLayer};

use super::{BuildResult, RuleSpec, Table};

impl Table for BandwidthRule {
    type Guard = BandwidthGuard;

    fn key(&self) -> &[KeyChoice] {
        &self.key
    }

    fn tenant_or_caller(&self) -> &[KeyChoice] {
        &[]
    }

    fn build(
        spec: &RuleSpec<'_, Self>,
        old: Option<&BandwidthHandle>,
    ) -> BuildResult<BandwidthGuard> {
        let own_keys!(BandwidthRule { download, upload, key, max_keys }) = Self::clone(spec.table);
        let speed = |setting, speed: &Option<Quantity>| {
            let speed = speed.as_ref().map(|speed| speed.0.parse::<ByteRate>());
            speed.transpose().map_err(|problem| spec.error(setting, problem))
        };
        let builder = given!(
            BandwidthLayer::builder(),
            download: speed("download", &download)?,
            upload: speed("upload", &upload)?,
            key: spec.key("key", &key)?,
            max_keys,
        );
        finish!(builder, spec, old)
    }
}

impl Table for ConcurrencyRule {
    type Guard = ConcurrencyGuard;

    fn key(&self) -> &[KeyChoice] {
        &self.key
    }

    fn tenant_or_caller(&self) -> &[KeyChoice] {
        &self.tenant
    }

    fn build(
        spec: &RuleSpec<'_, Self>,
        old: Option<&ConcurrencyHandle>,
    ) -> BuildResult<ConcurrencyGuard> {
        let table = spec.table;
        let own_keys!(refusing ConcurrencyRule {
            max, queue, wait, key, max_keys, tenant, shared, on_outage,
        }) = Self::clone(table);
        let key = spec.key("key", &key)?;
        let is_keyed = key.is_some();
        let builder = given!(
            refusals!(ConcurrencyLayer::builder(max), table),
            queue,
            wait: wait.map(|wait| wait.0),
            key,
            max_keys,
        );
        let builder = match spec.key("tenant", &tenant)? {
            Some(tenant) => builder.tenant(tenant),
            None if tenant.is_empty() && !is_keyed => builder.tenant(spec.context.client.clone()),
            None => builder.one_tenant(),
        };
        let builder = match spec.sharing(shared, on_outage)? {
            Some(sharing) => builder.shared(sharing, &spec.name),
            None => builder,
        };
        finish!(builder, spec, old)
    }

    fn is_shared(&self) -> bool {
        self.shared
    }
}

impl Table for ShedRule {
    type Guard = LoadShedGuard;

    fn key(&self) -> &[KeyChoice] {
        &self.key
    }

    fn tenant_or_caller(&self) -> &[KeyChoice] {
        &self.tenant
    }

    fn build(
        spec: &RuleSpec<'_, Self>,
        old: Option<&LoadShedHandle>,
    ) -> BuildResult<LoadShedGuard> {
        let table = spec.table;
        let own_keys!(refusing ShedRule {
            key, tenant, count_body, health_checks, min_limit, max_limit, queue, wait,
        }) = Self::clone(table);
        let client = &spec.context.client;
        let health_checks = health_checks.map(|checks| {
            let exempt = crate::exempt::Exempt::new(&checks, &[], client);
            move |request: &http::request::Parts| exempt.covers(request)
        });
        let builder = given!(
            refusals!(LoadShedLayer::builder().tenant(spec.caller_key("tenant", &tenant)?), table),
            key: spec.key("key", &key)?,
            count_body,
            health_checks,
            min_limit,
            max_limit,
            queue,
            wait: wait.map(|wait| wait.0),
        );
        finish!(builder, spec, old)
    }
}
