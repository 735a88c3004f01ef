//! What the tests share.

mod client;
mod programs;
mod upstreams;
mod weir;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub(crate) use self::client::{Answer, Client, http2_client};
pub(crate) use self::programs::{Port, nginx};
pub(crate) use self::upstreams::{Dead, Scripted, echo, gathering, serve};
pub(crate) use self::weir::{Weir, command};

/// The longest wait for anything that should happen. It is long for the sake of loaded machines.
pub(crate) const PATIENCE: Duration = Duration::from_secs(20);

pub(crate) async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !holds().await {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        pause(20).await;
    }
}

pub(crate) async fn pause(millis: u64) {
    tokio::time::sleep(Duration::from_millis(millis)).await;
}

pub(crate) fn program(name: &str) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain(["/usr/sbin".into()]);
    let found = folders.map(|folder| folder.join(name)).find(|program| program.is_file());
    found.unwrap_or_else(|| panic!("`{name}` is not installed: `scripts/test` installs it"))
}

/// Writes a self-signed `NAME.pem` for `localhost` and its `NAME.key`.
pub(crate) fn write_certificate(folder: &Path, name: &str) {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    std::fs::write(folder.join(format!("{name}.key")), made.signing_key.serialize_pem()).unwrap();
    std::fs::write(folder.join(format!("{name}.pem")), made.cert.pem()).unwrap();
}
