//! `[[bandwidth]]`, `[[concurrency]]` and `[[load_shed]]`.

use tower_weir_concurrency::{ConcurrencyGuard, ConcurrencyHandle, ConcurrencyLayer};
use tower_weir_config::{BandwidthRule, ConcurrencyRule, Quantity, ShedRule};
use tower_weir_rate::{BandwidthGuard, BandwidthHandle, BandwidthLayer, ByteRate};
use tower_weir_shed::{LoadShedGuard, LoadShedHandle, LoadShedLayer};

use super::{Readied, Site, Table};

impl Table for BandwidthRule {
    type Guard = BandwidthGuard;

    fn key(&self) -> &[tower_weir_config::KeyChoice] {
        &self.key
    }

    fn second_key(&self) -> &[tower_weir_config::KeyChoice] {
        &[]
    }

    fn builder(site: &Site<'_, Self>, old: Option<&BandwidthHandle>) -> Readied<BandwidthGuard> {
        let table = site.table;
        let speed = |key, speed: &Option<Quantity>| {
            let speed = speed.as_ref().map(|speed| speed.0.parse::<ByteRate>());
            speed.transpose().map_err(|problem| site.error(key, problem))
        };
        let builder = given!(
            BandwidthLayer::builder(),
            download: speed("download", &table.download)?,
            upload: speed("upload", &table.upload)?,
            key: site.key("key", &table.key)?,
            max_keys: table.max_keys,
        );
        finish!(builder, site, &table.key, old)
    }
}

impl Table for ConcurrencyRule {
    type Guard = ConcurrencyGuard;

    fn key(&self) -> &[tower_weir_config::KeyChoice] {
        &self.key
    }

    fn second_key(&self) -> &[tower_weir_config::KeyChoice] {
        &self.tenant
    }

    fn builder(
        site: &Site<'_, Self>,
        old: Option<&ConcurrencyHandle>,
    ) -> Readied<ConcurrencyGuard> {
        let table = site.table;
        let builder = given!(
            refusals!(ConcurrencyLayer::builder(table.max), table),
            queue: table.queue,
            wait: table.wait.map(|wait| wait.0),
            key: site.key("key", &table.key)?,
            max_keys: table.max_keys,
        );
        let builder = match site.key("tenant", &table.tenant)? {
            Some(tenant) => builder.tenant(tenant),
            None if table.tenant.is_empty() && site.key("key", &table.key)?.is_none() => {
                builder.tenant(site.context.client.clone())
            }
            None => builder.one_tenant(),
        };
        let builder = match site.sharing(table.shared, table.on_outage)? {
            Some(sharing) => builder.shared(sharing, &site.name),
            None => builder,
        };
        finish!(builder, site, &table.key, old)
    }

    fn is_shared(&self) -> bool {
        self.shared
    }
}

impl Table for ShedRule {
    type Guard = LoadShedGuard;

    fn key(&self) -> &[tower_weir_config::KeyChoice] {
        &[]
    }

    fn second_key(&self) -> &[tower_weir_config::KeyChoice] {
        &self.tenant
    }

    fn builder(site: &Site<'_, Self>, old: Option<&LoadShedHandle>) -> Readied<LoadShedGuard> {
        let table = site.table;
        let builder = given!(
            refusals!(LoadShedLayer::builder(), table),
            tenant: site.key("tenant", &table.tenant)?,
            min_limit: table.min_limit,
            max_limit: table.max_limit,
            queue: table.queue,
            wait: table.wait.map(|wait| wait.0),
        );
        finish!(builder, site, &[], old)
    }
}
