//! 10,000 open connections, few of which are busy at any time.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tower_weir_bench::Result;
use tower_weir_bench::server::Server;

use crate::contenders::{self, Limit};
use crate::{Target, client, compare};

const CONNECTIONS: usize = 10_000;
const AT_ONCE: usize = 50;

pub(crate) fn idle(weir: &Path) -> Result<bool> {
    let upstream = contenders::upstream()?;
    let [weir, nginx, haproxy] =
        contenders::proxies(weir, &[upstream.address], Limit::NeverReached)?;
    let figures = [measure(&weir)?, measure(&nginx)?, measure(&haproxy)?];
    let rows = [
        ("10,000 open connections, 50 busy at a time: CPU for a first request", " µs"),
        ("the same, CPU for a later request", " µs"),
        ("the same, memory", " MB"),
    ];
    for (index, (case, unit)) in rows.into_iter().enumerate() {
        compare(case, figures.map(|proxy| proxy[index]), unit, Target::None);
    }
    Ok(true)
}

#[tokio::main(flavor = "current_thread")]
async fn measure(proxy: &Server) -> Result<[f64; 3]> {
    let mut groups: Vec<Vec<TcpStream>> = (0..AT_ONCE).map(|_| Vec::new()).collect();
    let mut micros = [0.0; 2];
    for pass in &mut micros {
        let before = proxy.cpu_seconds()?;
        let asking: JoinSet<_> =
            groups.into_iter().map(|group| ask_on_each(group, proxy.address)).collect();
        groups = asking.join_all().await.into_iter().collect::<io::Result<_>>()?;
        tokio::time::sleep(Duration::from_secs(1)).await;
        *pass = (proxy.cpu_seconds()? - before) * 1e6 / CONNECTIONS as f64;
    }
    Ok([micros[0], micros[1], proxy.megabytes("VmRSS")?])
}

async fn ask_on_each(mut group: Vec<TcpStream>, proxy: SocketAddr) -> io::Result<Vec<TcpStream>> {
    for index in 0..CONNECTIONS / AT_ONCE {
        if index == group.len() {
            group.push(TcpStream::connect(proxy).await?);
        }
        if !client::get(&mut group[index]).await? {
            return Err(io::Error::other("a request was not answered with 200"));
        }
    }
    Ok(group)
}
