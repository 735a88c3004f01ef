//! Making connections to an upstream, at the addresses that its name has now.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

use crate::stream::{self, Stream};
use crate::tls::Connector;

pub(super) struct Dialer {
    /// `host:port`.
    name: String,
    /// Whether the host is an address and not a name.
    is_fixed: bool,
    tls: Option<Connector>,
    pub(super) timeout: Duration,
    addresses: ArcSwap<Vec<SocketAddr>>,
    turn: AtomicUsize,
    /// Held during a look-up, so that a burst of requests shares one.
    looking_up: tokio::sync::Mutex<()>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Speaking {
    Http1,
    Http2,
}

impl Dialer {
    pub(super) fn new(name: String, tls: Option<Connector>, timeout: Duration) -> Self {
        let fixed = name.parse().ok();
        let (is_fixed, addresses) = (fixed.is_some(), ArcSwap::from_pointee(Vec::from_iter(fixed)));
        Self {
            name,
            is_fixed,
            tls,
            timeout,
            addresses,
            turn: 0.into(),
            looking_up: Default::default(),
        }
    }

    /// Whether the name still leads to this address.
    pub(super) fn is_current(&self, address: SocketAddr) -> bool {
        self.is_fixed || self.addresses.load().contains(&address)
    }

    /// Looks the name up again. If that fails, the last addresses stay in use.
    pub(super) async fn refresh(&self) -> io::Result<()> {
        let known = self.addresses.load_full();
        let _alone = self.looking_up.lock().await;
        if Arc::ptr_eq(&known, &self.addresses.load()) {
            self.addresses.store(Arc::new(lookup_host(&self.name).await?.collect()));
        }
        Ok(())
    }

    pub(super) async fn dial(&self, speaking: Speaking) -> io::Result<(Stream, SocketAddr)> {
        let dialing = async {
            let (tcp, address) = self.connect().await?;
            stream::tune(&(&tcp).into())?;
            // Calls share this connection, so one whose peer has vanished must not linger.
            #[cfg(target_os = "linux")]
            if speaking == Speaking::Http2 {
                socket2::SockRef::from(&tcp).set_tcp_user_timeout(Some(Duration::from_secs(20)))?;
            }
            let stream = match &self.tls {
                None => Stream::plain(tcp),
                Some(tls) => Stream::tls(tls.connect(tcp, speaking == Speaking::Http2).await?),
            };
            Ok((stream, address))
        };
        timeout(self.timeout, dialing).await?
    }

    /// Takes the name's addresses in turn, and goes on to the next if one fails.
    async fn connect(&self) -> io::Result<(TcpStream, SocketAddr)> {
        if self.addresses.load().is_empty() {
            self.refresh().await?;
        }
        let addresses = self.addresses.load_full();
        let mut error = io::Error::new(ErrorKind::NotFound, "the name has no address");
        let first = self.turn.fetch_add(1, Relaxed) % addresses.len().max(1);
        for &address in addresses[first..].iter().chain(&addresses[..first]) {
            let share = self.timeout / addresses.len().min(4) as u32;
            match timeout(share, TcpStream::connect(address)).await {
                Ok(Ok(tcp)) => return Ok((tcp, address)),
                Ok(Err(refused)) => error = refused,
                Err(late) => error = late.into(),
            }
        }
        Err(error)
    }
}

#[cfg(test)]
impl Dialer {
    pub(super) fn pretend_name_led_to(&self, address: SocketAddr) {
        self.addresses.store(Arc::new(vec![address]));
    }
}
