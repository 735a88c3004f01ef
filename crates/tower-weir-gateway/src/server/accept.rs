//! Accepting connections and handing each to the worker that has the fewest.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;

use tokio::net::{TcpListener, TcpStream};

use super::connection;
use super::connections::Connections;
use super::exchange::App;
use super::workers::Worker;
use crate::descriptors;
use crate::throttled_log::ThrottledLog;

/// Runs on the first of its workers.
pub(super) struct Acceptor<S> {
    pub(super) workers: Vec<Worker>,
    pub(super) app: S,
    pub(super) connections: Arc<Connections>,
}

impl<S: App> Acceptor<S> {
    pub(super) async fn run(
        mut self,
        listener: std::net::TcpListener,
        stop: impl Future,
    ) -> io::Result<()> {
        let listener = TcpListener::from_std(listener)?;
        let warnings = ThrottledLog::default();
        let mut stop = pin!(stop);
        loop {
            tokio::select! {
                biased;
                _ = &mut stop => break,
                () = self.accept(&listener, &warnings) => {}
            }
        }
        // Closing the listener resets the clients that have connected and wait in its backlog.
        let listener = listener.into_std()?;
        while let Ok((tcp, peer)) = listener.accept()
            && !self.connections.is_full()
        {
            tcp.set_nonblocking(true)?;
            self.dispatch(TcpStream::from_std(tcp)?, peer);
        }
        Ok(())
    }

    async fn accept(&mut self, listener: &TcpListener, warnings: &ThrottledLog) {
        use ErrorKind::{ConnectionAborted, ConnectionReset};
        match listener.accept().await {
            Ok((tcp, peer)) => {
                while self.connections.is_full() {
                    warnings.warn("at `max_connections`: closing idle ones, and new clients wait");
                    self.connections.evict_one().await;
                }
                self.dispatch(tcp, peer);
            }
            Err(error) if matches!(error.kind(), ConnectionAborted | ConnectionReset) => {}
            Err(error) => {
                warnings.warn(format_args!("cannot accept a connection: {error}"));
                descriptors::EXHAUSTED.notify_waiters();
                self.connections.evict_one().await;
            }
        }
    }

    fn dispatch(&self, tcp: TcpStream, peer: SocketAddr) {
        let least_loaded = self.workers.iter().enumerate().min_by_key(|(_, worker)| worker.load());
        let Some((index, worker)) = least_loaded else { return };
        let _in_worker = worker.runtime.enter();
        // A socket is polled by the runtime that it is registered with.
        let moved = if index == 0 { Ok(tcp) } else { tcp.into_std().and_then(TcpStream::from_std) };
        if let Ok(tcp) = moved {
            let registration = self.connections.register(&worker.load);
            let app = self.app.clone();
            tokio::spawn(connection::serve(tcp, peer, registration, app, worker.shared.clone()));
        }
    }
}
