//! Being told to stop.

use std::io;

/// Ends at the first SIGTERM, SIGQUIT or Ctrl-C from now on. Call it inside a tokio runtime.
#[cfg(unix)]
pub fn termination() -> io::Result<impl Future<Output = ()> + Send> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut quit = signal(SignalKind::quit())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            _ = quit.recv() => {}
        }
    })
}

/// Ends at the first Ctrl-C from now on. Call it inside a tokio runtime.
#[cfg(windows)]
pub fn termination() -> io::Result<impl Future<Output = ()> + Send> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { interrupt.recv().await.unwrap_or_default() })
}
