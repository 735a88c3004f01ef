//! Opening a connection to an endpoint.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::net::TcpStream;
use tokio::time::timeout;
use tower_weir_config::Protocol;

use super::Settings;
use crate::stream::{self, Stream};

pub(super) struct Dialer {
    pub(super) settings: Arc<Settings>,
    /// One address, or one in each family.
    pub(super) addresses: Vec<SocketAddr>,
    /// The index of the address that connected last.
    preferred: AtomicUsize,
}

impl Dialer {
    pub(super) fn new(settings: Arc<Settings>, addresses: Vec<SocketAddr>) -> Self {
        Self { settings, addresses, preferred: AtomicUsize::new(0) }
    }

    pub(super) async fn dial(&self, protocol: Protocol) -> io::Result<Stream> {
        let dialing = async {
            let tcp = self.connect().await?;
            stream::tune(&(&tcp).into())?;
            Ok(match &self.settings.tls {
                None => Stream::plain(tcp),
                Some(tls) => Stream::tls(tls.connect(tcp, protocol == Protocol::Http2).await?),
            })
        };
        timeout(self.settings.connect_timeout, dialing).await?
    }

    async fn connect(&self) -> io::Result<TcpStream> {
        let count = self.addresses.len();
        let time_for_each = self.settings.connect_timeout / count as u32;
        let mut first_error = None;
        let preferred = self.preferred.load(Relaxed);
        for index in (preferred..count).chain(0..preferred) {
            let connected = timeout(time_for_each, TcpStream::connect(self.addresses[index])).await;
            match connected.unwrap_or_else(|late| Err(late.into())) {
                Ok(tcp) => {
                    self.preferred.store(index, Relaxed);
                    return Ok(tcp);
                }
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        Err(first_error.unwrap_or(ErrorKind::NotFound.into()))
    }
}
