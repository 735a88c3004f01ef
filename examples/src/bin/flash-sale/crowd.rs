//! Sends the crowd. People arrive when the script says so, however slow the shop is.

use std::io::{Write, stdout};
use std::net::Ipv4Addr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::BoxError;
use axum::body::Body;
use axum::http::header::RETRY_AFTER;
use axum::http::{self, Request};
use fastrand::Rng;
use http_body_util::BodyExt;
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use tokio::task::JoinSet;
use tokio::time::{Instant, interval, timeout_at};

use crate::results::{Ending, Visit};
use crate::script::{ACTS, Act, BOTS, PATIENCE, Visitor};
use crate::shop::Shop;

const TICKS_A_SECOND: u32 = 200;
/// As from a load balancer: HTTP/2, with room for everyone who waits.
const CONNECTIONS: usize = 32;

type Connection = Client<HttpConnector, Body>;

/// Plays the script, with a line of progress for each act.
pub(crate) async fn visit(shop: &Shop) -> Result<Vec<Visit>, BoxError> {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let connections: [Connection; CONNECTIONS] = std::array::from_fn(|_| {
        Client::builder(TokioExecutor::new()).http2_only(true).build(connector.clone())
    });
    let (mut random, mut ticks) =
        (Rng::with_seed(1), interval(Duration::from_secs(1) / TICKS_A_SECOND));
    let (mut waiting, mut visits) = (JoinSet::new(), Vec::new());

    for act in &ACTS {
        shop.payments_work.store(act.payments_work, Relaxed);
        print!("  {:18}", act.title);
        let mut worst_lag = Duration::ZERO;
        for tick in 0..act.seconds * TICKS_A_SECOND {
            let due = ticks.tick().await;
            worst_lag = worst_lag.max(due.elapsed());
            for &(visitor, per_second) in act.crowd {
                for _ in 0..(per_second + random.u32(..TICKS_A_SECOND)) / TICKS_A_SECOND {
                    let request = request(&shop.url, visitor, &mut random)?;
                    let connection = connections[random.usize(..CONNECTIONS)].clone();
                    waiting.spawn(send(connection, request, visitor, act, due));
                }
            }
            if tick % TICKS_A_SECOND == 0 {
                print!(".");
                stdout().flush()?;
            }
        }
        let earlier = visits.len();
        while let Some(visit) = waiting.try_join_next() {
            visits.push(visit?);
        }
        show_progress(act, &visits[earlier..]);
        if worst_lag > PATIENCE / 4 {
            println!("  (this machine is busy: it sent requests up to {worst_lag:.1?} late)");
        }
    }
    visits.extend(waiting.join_all().await);
    Ok(visits)
}

fn request(shop: &str, visitor: Visitor, random: &mut Rng) -> http::Result<Request<Body>> {
    let address =
        if visitor == Visitor::Bot { random.u32(..BOTS) } else { random.u32(BOTS..1 << 20) };
    let address = Ipv4Addr::from_bits(10 << 24 | address);
    let request = match visitor {
        Visitor::Buyer => Request::post(format!("{shop}/checkout")),
        Visitor::Shopper | Visitor::Bot => Request::get(format!("{shop}/item")),
    };
    request.header("x-forwarded-for", address.to_string()).body(Body::empty())
}

async fn send(
    connection: Connection,
    request: Request<Body>,
    visitor: Visitor,
    act: &'static Act,
    due: Instant,
) -> Visit {
    let exchange = async {
        let (head, body) = connection.request(request).await?.into_parts();
        body.collect().await?;
        Ok::<_, BoxError>(head)
    };
    let ending = match timeout_at(due + PATIENCE, exchange).await {
        _ if due.elapsed() >= PATIENCE => Ending::GaveUp,
        Ok(Ok(head)) if head.status.is_success() => Ending::Served,
        Ok(Ok(head)) if head.headers.contains_key(RETRY_AFTER) => Ending::Refused,
        _ => Ending::Failed,
    };
    Visit { visitor, act, ending, waited: due.elapsed() }
}

fn show_progress(act: &Act, ended: &[Visit]) {
    let [served, refused, failed, gave_up] =
        [Ending::Served, Ending::Refused, Ending::Failed, Ending::GaveUp].map(|ending| {
            ended.iter().filter(|visit| visit.ending == ending).count() / act.seconds as usize
        });
    let gap = " ".repeat(8 - act.seconds as usize);
    println!("{gap}{served:4} served {refused:5} refused {failed:3} failed {gave_up:5} gave up /s");
}
