//! The designs that are compared.

use std::convert::Infallible;
use std::future::{Ready, poll_fn, ready};
use std::sync::LazyLock;
use std::time::Duration;

use http::request::Parts;
use http::{Request, Response};
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, ConnectionInfo, Script};
use tower::util::ServiceFn;
use tower::{Layer, Service, service_fn};
use tower_weir::rate_limit::{RateLimit, RateLimitHandle};
use tower_weir::{Limit, OnOutage, RateLimitLayer, RedisStore};
use tower_weir_core::Admission;

use crate::load::Limiter;

/// A token bucket in as few commands as there can be.
static USUAL: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local clock = redis.call('TIME')
         local now, interval, depth = clock[1] * 1e6 + clock[2], tonumber(ARGV[1]), tonumber(ARGV[2])
         local empty_at = math.max(tonumber(redis.call('GET', KEYS[1])) or now, now) + interval
         if empty_at - now > depth then return 0 end
         redis.call('SET', KEYS[1], empty_at, 'PX', math.ceil((empty_at - now) / 1000) + 2000)
         return 1",
    )
});

#[derive(Clone, Copy)]
pub(crate) enum Design {
    /// One script call for each request, on a multiplexed connection.
    Usual,
    Exact(Limit),
    Leased(Limit),
    /// The decision without the service around it, as in the usual design.
    LeasedAlone(Limit),
}

type App = ServiceFn<fn(Request<String>) -> Ready<Result<Response<String>, Infallible>>>;

/// One instance. `Ours` is the whole layer, around a service that answers at once.
#[derive(Clone)]
pub(crate) enum Contender {
    Usual(MultiplexedConnection),
    Ours(RateLimit<App>),
    Alone(RateLimitHandle, Box<Parts>),
}

thread_local! {
    /// The key of the request that is being made, which spares it an allocation for a header.
    static KEY: std::cell::Cell<u64> = const { std::cell::Cell::new(0) };
}

impl Contender {
    pub(crate) async fn connect(design: Design, url: &str, instances: u64) -> Self {
        let (Design::Exact(limit) | Design::Leased(limit) | Design::LeasedAlone(limit)) = design
        else {
            let info: ConnectionInfo = url.parse().expect("a good URL");
            let info = info.set_tcp_settings(TcpSettings::default().set_nodelay(true));
            let client = redis::Client::open(info).expect("a good URL");
            let config = AsyncConnectionConfig::new().set_response_timeout(None);
            let connection = client.get_multiplexed_async_connection_with_config(&config).await;
            return Self::Usual(connection.expect("Redis is up"));
        };
        // Were a decision made without Redis, it would be a refusal, and the run would fail.
        let store = RedisStore::builder(url).on_outage(OnOutage::Refuse).instances(instances);
        let store = store.timeout(Duration::from_secs(10)).build().expect("good settings");
        let sharing = if let Design::Exact(_) = design { store.exact() } else { store.leased() };
        let layer = RateLimitLayer::builder(limit).key(|_: &Parts| Some(KEY.get()));
        let layer = layer.max_keys((1 << 20) / instances as usize).shared(sharing, "api").build();
        store.connect().await.expect("Redis is up");
        let layer = layer.expect("good settings");
        if let Design::LeasedAlone(_) = design {
            return Self::Alone(layer.handle(), Box::new(Request::new(()).into_parts().0));
        }
        let app: App = service_fn(|_| ready(Ok(Response::default())));
        Self::Ours(layer.layer(app))
    }
}

impl Limiter for Contender {
    async fn admits(&mut self, key: u64) -> bool {
        match self {
            Self::Usual(connection) => {
                let mut call = USUAL.key(format!("rate:api:{key}"));
                call.arg(1).arg(60_000_000).invoke_async(connection).await.expect("Redis answers")
            }
            Self::Ours(service) => {
                KEY.set(key);
                let Ok(response) = service.call(Request::default()).await;
                response.status().is_success()
            }
            Self::Alone(handle, request) => {
                KEY.set(key);
                match handle.decide(&**request) {
                    Admission::Admit(_) | Admission::Pass => true,
                    Admission::Refuse(_) => false,
                    Admission::Wait(mut wait) => {
                        let answer = poll_fn(|cx| wait.as_mut().poll_wait(cx, request)).await;
                        handle.finish_wait(answer).is_ok()
                    }
                }
            }
        }
    }
}
