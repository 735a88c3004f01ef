//! The signals that do not stop `weir`. By default each would kill it with requests in flight.

use std::io;
use std::sync::{Arc, OnceLock};

use tower_weir_gateway::Gateway;

/// From now on SIGHUP reloads the gateway, once there is one. SIGUSR1 and SIGUSR2, which log
/// rotation sends to other servers, do nothing.
#[cfg(unix)]
pub(crate) fn handle(gateway: Arc<OnceLock<Gateway>>) -> io::Result<()> {
    use tokio::signal::unix::{SignalKind, signal};
    // tokio never takes a handler away again.
    drop(signal(SignalKind::user_defined1())?);
    drop(signal(SignalKind::user_defined2())?);
    let mut hangups = signal(SignalKind::hangup())?;
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            if let Some(gateway) = gateway.get() {
                gateway.reload();
            }
        }
    });
    Ok(())
}

#[cfg(not(unix))]
pub(crate) fn handle(_: Arc<OnceLock<Gateway>>) -> io::Result<()> {
    Ok(())
}
