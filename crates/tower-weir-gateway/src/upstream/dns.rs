//! Keeping an upstream's endpoints in step with the addresses of its name.

use std::net::SocketAddr;
use std::sync::Weak;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::net::lookup_host;
use tokio::time::{sleep, timeout};

use super::{Endpoint, Upstream};

/// The system's resolver does not tell a record's time to live.
const REFRESH_EVERY: Duration = Duration::from_secs(2);

/// Runs until the upstream is dropped. While look-ups fail, the last addresses stay in use.
pub(super) async fn follow(upstream: Weak<Upstream>, name: String) {
    while let Some(upstream) = upstream.upgrade() {
        let settings = &upstream.settings;
        let found = timeout(settings.connect_timeout, lookup_host(&name)).await;
        match found.unwrap_or_else(|late| Err(late.into())) {
            Ok(addresses) => update(&upstream, addresses.collect()),
            Err(error) => settings.warnings.warn(format_args!("{}: {error}", settings.name)),
        }
        upstream.version.fetch_max(1, Ordering::Release);
        _ = upstream.looked_up.set(());
        drop(upstream);
        sleep(REFRESH_EVERY).await;
    }
}

/// Endpoints whose addresses are still listed keep their connections and their health.
pub(super) fn update(upstream: &Upstream, addresses: Vec<SocketAddr>) {
    let servers = group_by_server(addresses);
    let mut endpoints = upstream.endpoints.lock();
    if servers.is_empty() || endpoints.iter().map(|it| it.addresses()).eq(&servers) {
        return;
    }
    tracing::debug!(upstream = upstream.name(), ?servers, "the name has new addresses");
    let mut old = std::mem::take(&mut *endpoints);
    let is_first_lookup = old.is_empty();
    for addresses in servers {
        if let Some(kept) = old.iter().position(|it| it.addresses() == addresses) {
            endpoints.push(old.swap_remove(kept));
            continue;
        }
        let name = format!("{} at {}", upstream.name(), addresses[0]);
        let endpoint = Endpoint::new(&upstream.settings, name.into(), addresses);
        if !is_first_lookup {
            endpoint.health.begin_slow_start();
        }
        endpoints.push(endpoint);
    }
    for gone in old {
        gone.retire();
    }
    upstream.version.fetch_add(1, Ordering::Release);
}

/// Pairs IPv4 addresses with IPv6 ones, as two ways to one endpoint.
///
/// A dual-stack name lists each server once in each family. As endpoints of their own, half of them
/// would look dead to a host with one family, or for an app on `localhost` that listens on one.
fn group_by_server(mut addresses: Vec<SocketAddr>) -> Vec<Vec<SocketAddr>> {
    addresses.sort_unstable();
    addresses.dedup();
    let (v4, v6): (Vec<_>, Vec<_>) = addresses.into_iter().partition(SocketAddr::is_ipv4);
    let nth = |family: &[SocketAddr], index: usize| family.iter().cycle().nth(index).copied();
    let server = |index| nth(&v4, index).into_iter().chain(nth(&v6, index)).collect();
    (0..v4.len().max(v6.len())).map(server).collect()
}
