//! Sends the crowd. People arrive when the script says so, however slow the shop is.

use std::io::{Write, stdout};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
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
use tower::ServiceExt;

use crate::results::{Ending, Visit};
use crate::script::{ACTS, Act, BESTSELLERS, BOTS, ITEMS, PATIENCE, Visitor};
use crate::shop::Shop;
use crate::storefront::{Connection, Storefront};

const TICKS_A_SECOND: u32 = 200;
/// A run that falls further behind its timetable says so.
const MAX_LAG: Duration = Duration::from_millis(250);
/// As from a load balancer: HTTP/2, with room for everyone who waits.
const CONNECTIONS: usize = 32;

type HttpClient = Client<HttpConnector, String>;

/// Plays the script, with a line of progress for each act.
pub(crate) async fn visit(shop: &Shop, storefront: &Storefront) -> Result<Vec<Visit>, BoxError> {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let clients: [HttpClient; CONNECTIONS] = std::array::from_fn(|_| {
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
                    let arrival = Arrival { visitor, act, due, request };
                    let client = clients[random.usize(..CONNECTIONS)].clone();
                    waiting.spawn(send(arrival, storefront.clone(), client));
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
        if worst_lag > MAX_LAG {
            println!("  (this machine is busy: it sent requests up to {worst_lag:.1?} late)");
        }
    }
    visits.extend(waiting.join_all().await);
    Ok(visits)
}

fn request(shop: &str, visitor: Visitor, random: &mut Rng) -> http::Result<Request<String>> {
    let address =
        if visitor == Visitor::Bot { random.u32(..BOTS) } else { random.u32(BOTS..1 << 20) };
    let address = Ipv4Addr::from_bits(10 << 24 | address);
    let id = if random.bool() { random.u32(..BESTSELLERS) } else { random.u32(..ITEMS) };
    let request = match visitor {
        Visitor::Buyer => Request::post(format!("{shop}/checkout/{id}")),
        Visitor::Shopper | Visitor::Bot => Request::get(format!("{shop}/items/{id}")),
        Visitor::Recipient => Request::get(format!("{shop}/parcels/{id}")),
    };
    request.header("x-forwarded-for", address.to_string()).body(String::new())
}

/// Someone at the door.
struct Arrival {
    visitor: Visitor,
    act: &'static Act,
    due: Instant,
    request: Request<String>,
}

async fn send(arrival: Arrival, storefront: Storefront, client: HttpClient) -> Visit {
    let Arrival { visitor, act, due, request } = arrival;
    let tries = Arc::new(AtomicU32::new(0));
    let counter = tries.clone();
    let shop = Connection::new(client.map_request(move |request| {
        counter.fetch_add(1, Relaxed);
        request
    }));
    let exchange = async {
        let response = match visitor {
            Visitor::Bot => shop.oneshot(request).await?.map(Body::new),
            _ => storefront.call(shop, request).await?,
        };
        let (head, body) = response.into_parts();
        body.collect().await?;
        Ok::<_, BoxError>(head)
    };
    let head = timeout_at(due + PATIENCE, exchange).await.ok().and_then(Result::ok);
    let waited = due.elapsed();
    let ending = match &head {
        _ if waited >= PATIENCE => Ending::GaveUp,
        Some(head) if head.status.is_success() => Ending::Served,
        Some(head) if head.headers.contains_key(RETRY_AFTER) => Ending::Refused,
        _ => Ending::Failed,
    };
    let is_hit = head.is_some_and(|it| it.headers.get("x-cache").is_some_and(|it| it == "hit"));
    Visit { visitor, act, ending, waited, tries: tries.load(Relaxed), is_hit }
}

fn show_progress(act: &Act, ended: &[Visit]) {
    let [served, refused, failed, gave_up] =
        [Ending::Served, Ending::Refused, Ending::Failed, Ending::GaveUp].map(|ending| {
            ended.iter().filter(|visit| visit.ending == ending).count() / act.seconds as usize
        });
    let gap = " ".repeat(8 - act.seconds as usize);
    println!("{gap}{served:4} served {refused:5} refused {failed:3} failed {gave_up:5} gave up /s");
}
