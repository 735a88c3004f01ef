//! The mix of calls, and the count of what became of them.

use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use axum::http::Method;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::calls::{Clients, Miss, Outcome};
use crate::limits::{LIMITS, Pool};
use crate::patience::{eventually, unless_hung};
use crate::report::Report;

/// For each kind of call, so that the load stays bounded whatever the gateways do.
const MAX_IN_FLIGHT: u32 = 64;

#[derive(Clone, Copy)]
enum Call {
    Version,
    Limited(usize),
    Echo(&'static str),
    Download,
    Stream(Pool),
    Grpc,
    GrpcStream,
    Tunnel,
    BreakOff,
    RetriedPut,
    RetriedPost,
}

impl Call {
    /// With how many are sent a second.
    fn mix() -> impl Iterator<Item = (Self, u32)> {
        let limited =
            (0..LIMITS.len()).map(|limit| (Self::Limited(limit), LIMITS[limit].sent_a_second));
        limited.chain([
            (Self::Version, 10),
            (Self::Echo("http1"), 12),
            (Self::Echo("http2"), 6),
            (Self::Download, 1),
            (Self::Stream(Pool::Local), 7),
            (Self::Stream(Pool::Shared), 5),
            (Self::Grpc, 8),
            (Self::GrpcStream, 2),
            (Self::Tunnel, 2),
            (Self::BreakOff, 3),
            (Self::RetriedPut, 16),
            (Self::RetriedPost, 4),
        ])
    }

    async fn make(self, clients: &Clients) -> Outcome {
        match self {
            Self::Version => clients.version().await.map(drop),
            Self::Limited(limit) => clients.limited(limit).await,
            Self::Echo(protocol) => clients.echo(protocol).await,
            Self::Download => clients.download().await,
            Self::Stream(pool) => clients.stream(pool).await,
            Self::Grpc => clients.grpc_call().await,
            Self::GrpcStream => clients.grpc_stream().await,
            Self::Tunnel => clients.tunnel().await,
            Self::BreakOff => clients.break_off().await,
            Self::RetriedPut => clients.retrying.call(Method::PUT).await,
            Self::RetriedPost => clients.retrying.call(Method::POST).await,
        }
    }

    /// One proxied call in five has a caller who leaves after 1 ms to 1 s.
    async fn make_or_leave(self, clients: &Clients) -> Outcome {
        if matches!(self, Self::Version | Self::Limited(_)) || fastrand::u8(..5) > 0 {
            let outcome = unless_hung(self.make(clients)).await;
            return outcome.unwrap_or_else(|| Err(Miss::Wrong("it hung".into())));
        }
        let patience = Duration::from_millis(1 << fastrand::u8(..=10));
        timeout(patience, self.make(clients)).await.unwrap_or(Err(Miss::Left))
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Version => f.pad("fixed answer"),
            Self::Limited(limit) => f.pad(LIMITS[*limit].name),
            Self::Echo(protocol) => f.pad(&format!("echo from {protocol}")),
            Self::Download => f.pad("paced download"),
            Self::Stream(Pool::Local) => f.pad("stream"),
            Self::Stream(Pool::Shared) => f.pad("stream in shared slot"),
            Self::Grpc => f.pad("gRPC call"),
            Self::GrpcStream => f.pad("gRPC stream"),
            Self::Tunnel => f.pad("tunnel"),
            Self::BreakOff => f.pad("half a request"),
            Self::RetriedPut => f.pad("PUT with retries"),
            Self::RetriedPost => f.pad("POST with retries"),
        }
    }
}

#[derive(Default)]
struct Tally {
    served: u64,
    refused: u64,
    failed: u64,
    left: u64,
    wrong: u64,
}

struct Flow {
    call: Call,
    per_second: u32,
    room: Arc<Semaphore>,
    tally: Mutex<Tally>,
}

impl Flow {
    async fn send(self: &Arc<Self>, clients: &[Arc<Clients>]) -> Infallible {
        loop {
            sleep(Duration::from_secs_f64(2.0 * fastrand::f64()) / self.per_second).await;
            let permit = self.room.clone().acquire_owned().await;
            let (flow, clients) = (self.clone(), clients[fastrand::usize(..clients.len())].clone());
            tokio::spawn(async move {
                flow.count(flow.call.make_or_leave(&clients).await);
                drop(permit);
            });
        }
    }

    fn count(&self, outcome: Outcome) {
        let mut tally = self.tally.lock();
        match outcome {
            Ok(()) => tally.served += 1,
            Err(Miss::Refused) => tally.refused += 1,
            Err(Miss::Failed) => tally.failed += 1,
            Err(Miss::Left) => tally.left += 1,
            Err(Miss::Wrong(how)) => {
                tally.wrong += 1;
                if tally.wrong <= 5 {
                    println!("wrong: {}: {how}", self.call);
                }
            }
        }
    }
}

pub(crate) struct Traffic(Vec<Arc<Flow>>);

impl Traffic {
    pub(crate) fn new() -> Self {
        let flow = |(call, per_second)| {
            let room = Arc::new(Semaphore::new(MAX_IN_FLIGHT as usize));
            Arc::new(Flow { call, per_second, room, tally: Mutex::default() })
        };
        Self(Call::mix().map(flow).collect())
    }

    pub(crate) async fn send(&self, clients: &[Arc<Clients>]) -> Infallible {
        let mut flows: FuturesUnordered<_> = self.0.iter().map(|flow| flow.send(clients)).collect();
        flows.next().await.expect("the mix is not empty")
    }

    /// Waits for the calls that are under way.
    pub(crate) async fn finish(&self) {
        for flow in &self.0 {
            drop(flow.room.acquire_many(MAX_IN_FLIGHT).await);
        }
    }

    pub(crate) fn answered(&self) -> u64 {
        let tallies = self.0.iter().map(|flow| flow.tally.lock());
        tallies.map(|it| it.served + it.refused + it.failed + it.left + it.wrong).sum()
    }

    pub(crate) fn check(&self, report: &mut Report) {
        println!("\n{:22}   served  refused   failed     left    wrong", "");
        for Flow { call, tally, .. } in self.0.iter().map(Arc::as_ref) {
            let Tally { served, refused, failed, left, wrong } = *tally.lock();
            println!("{call:22} {served:8} {refused:8} {failed:8} {left:8} {wrong:8}");
        }
        println!();
        let is_right = self.0.iter().all(|flow| flow.tally.lock().wrong == 0);
        report.check(is_right, format_args!("none of {} calls hung or was wrong", self.answered()));
    }
}

/// The kinds of call that these clients cannot get served.
pub(crate) async fn unserved(clients: &Clients) -> Vec<String> {
    let tries = Call::mix().map(async |(call, _)| {
        let is_served = eventually(async || call.make(clients).await.is_ok()).await;
        (!is_served).then(|| call.to_string())
    });
    futures_util::future::join_all(tries).await.into_iter().flatten().collect()
}
