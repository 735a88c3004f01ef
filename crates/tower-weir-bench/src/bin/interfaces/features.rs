//! Each feature, as a layer, as a policy, and without tower.

use std::time::Duration;

use http::Response;
use tower_weir::rate_limit::RateLimitBuilder;
use tower_weir::redis::Sharing;
use tower_weir::{
    BandwidthLayer, Caller, CircuitBreakerLayer, ConcurrencyLayer, KeyedRateLimiter, Limit,
    LoadShedLayer, Mock, MockLayer, Monitor, Outcome, Rate, RateLimitLayer, RateLimiter,
    RedisStore, key,
};

use crate::case::{Case, Kind};
use crate::in_process::{Subject, subject};
use crate::traffic::{API_KEY, Mark};

pub(crate) struct Feature {
    pub(crate) name: &'static str,
    pub(crate) kind: Kind,
    pub(crate) mark: Mark,
    pub(crate) rules: fn(Case) -> String,
    pub(crate) layer: Option<fn(Case) -> Subject>,
    pub(crate) without_tower: Option<fn(Case) -> Subject>,
}

const WAIT: Duration = Duration::from_secs(10);
const BY_HEADER: &str = "key = 'header:x-api-key'";
const QUEUED: &str = "queue = 10000\nwait = '10s'";

const NO_RULE: Feature = Feature {
    name: "no rule",
    kind: Kind::AdmitsOnly,
    mark: Mark::Nothing,
    rules: |_| String::new(),
    layer: None,
    without_tower: None,
};
const PLAIN: Feature = Feature { kind: Kind::Plain, ..NO_RULE };

pub(crate) const ALL_FOUR: Feature = Feature {
    name: "all four, the rate limit by address",
    mark: Mark::Address,
    rules: |case| {
        let others = "[[concurrency]]\nmax = 512\n[[load_shed]]\n[[circuit_breaker]]\n";
        rate_rule(case, "key = 'client-ip'") + others
    },
    layer: Some(|case| {
        let rate = rate_layer(case).key(key::client_ip()).build().unwrap();
        let all =
            (rate, ConcurrencyLayer::new(512), LoadShedLayer::new(), CircuitBreakerLayer::new());
        if case.kind == Kind::Watched {
            Monitor::new().watch(&all.0).watch(&all.1).watch(&all.2).watch(&all.3);
        }
        case.through(&all)
    }),
    ..PLAIN
};

pub(crate) const FEATURES: &[Feature] = &[
    NO_RULE,
    Feature {
        name: "rate limit",
        rules: |case| rate_rule(case, ""),
        layer: Some(|case| case.through(&rate_layer(case).build().unwrap())),
        without_tower: Some(|case| {
            let limiter = RateLimiter::new(limit(case));
            subject(case, async move |_, _| limiter.try_acquire(1).is_ok())
        }),
        ..PLAIN
    },
    Feature {
        name: "rate limit by address",
        mark: Mark::Address,
        rules: |case| rate_rule(case, "key = 'client-ip'"),
        layer: Some(|case| rate_by(case, key::client_ip())),
        without_tower: Some(|case| {
            let (limiter, keys) = (KeyedRateLimiter::new(limit(case)), case.size.callers);
            subject(case, async move |_, n| limiter.try_acquire(&(n % keys), 1).is_ok())
        }),
        ..PLAIN
    },
    Feature {
        name: "rate limit behind proxies",
        mark: Mark::ForwardedFor,
        rules: |case| {
            format!(
                "trusted_proxies = {:?}\n{}",
                proxies(case),
                rate_rule(case, "key = 'client-ip'")
            )
        },
        layer: Some(|case| rate_by(case, key::client_ip().behind(proxies(case)))),
        ..PLAIN
    },
    Feature {
        name: "rate limit by header",
        mark: Mark::Header,
        rules: |case| rate_rule(case, BY_HEADER),
        layer: Some(|case| rate_by(case, by_header())),
        ..PLAIN
    },
    Feature {
        name: "rate limit by cookie",
        mark: Mark::Cookie,
        rules: |case| rate_rule(case, "key = 'cookie:session'"),
        layer: Some(|case| rate_by(case, key::cookie("session"))),
        ..PLAIN
    },
    Feature {
        name: "rate limit by query",
        mark: Mark::Query,
        rules: |case| rate_rule(case, "key = 'query:key'"),
        layer: Some(|case| rate_by(case, key::query("key"))),
        ..PLAIN
    },
    Feature {
        name: "rate limit with fields",
        rules: |case| rate_rule(case, "headers = true"),
        layer: Some(|case| case.through(&rate_layer(case).headers(true).build().unwrap())),
        ..PLAIN
    },
    Feature {
        name: "rate limit, waiting",
        kind: Kind::Delayed,
        rules: |case| rate_rule(case, "wait = '10s'"),
        layer: Some(|case| case.through(&rate_layer(case).wait(WAIT).build().unwrap())),
        without_tower: Some(|case| {
            let limiter = RateLimiter::builder(limit(case)).clock(case.clock()).build().unwrap();
            subject(case, async move |_, _| limiter.acquire(1, WAIT).await.is_ok())
        }),
        ..PLAIN
    },
    Feature {
        name: "rate limit in Redis, exact",
        kind: Kind::Crowded,
        mark: Mark::Header,
        rules: |case| redis_rule(case, "exact"),
        layer: Some(|case| redis_layer(case, RedisStore::exact)),
        ..PLAIN
    },
    Feature {
        name: "rate limit in Redis, leased",
        kind: Kind::Crowded,
        mark: Mark::Header,
        rules: |case| redis_rule(case, "leased"),
        layer: Some(|case| redis_layer(case, RedisStore::leased)),
        ..PLAIN
    },
    Feature {
        name: "bandwidth by header",
        mark: Mark::Header,
        rules: |_| {
            format!("[[bandwidth]]\ndownload = '100GB/s'\nupload = '100GB/s'\n{BY_HEADER}\n")
        },
        layer: Some(|case| {
            let speed = "100GB/s".parse().unwrap();
            let layer = BandwidthLayer::builder().download(speed).upload(speed).key(by_header());
            case.through(&layer.build().unwrap())
        }),
        ..NO_RULE
    },
    Feature {
        name: "concurrency",
        rules: |case| format!("[[concurrency]]\nmax = {}\n", slots(case)),
        layer: Some(|case| case.through(&ConcurrencyLayer::new(slots(case)))),
        without_tower: Some(|case| {
            let limiter = ConcurrencyLayer::new(slots(case)).limiter();
            subject(case, async move |_, _| limiter.try_acquire().is_ok())
        }),
        ..PLAIN
    },
    Feature {
        name: "concurrency by header",
        mark: Mark::Header,
        rules: |case| format!("[[concurrency]]\nmax = {}\n{BY_HEADER}\n", slots(case)),
        layer: Some(|case| case.through(&keyed_slots(case))),
        without_tower: Some(|case| {
            let (limiter, keys) = (keyed_slots(case).limiter(), case.size.callers);
            subject(case, async move |_, n| limiter.for_key(&(n % keys)).try_acquire().is_ok())
        }),
        ..PLAIN
    },
    Feature {
        name: "concurrency, queueing",
        kind: Kind::Crowded,
        rules: |case| format!("[[concurrency]]\nmax = {}\n{QUEUED}\n", slots(case)),
        layer: Some(|case| case.through(&queued_slots(case))),
        without_tower: Some(|case| {
            let limiter = queued_slots(case).limiter();
            subject(case, async move |_, _| case.holding(limiter.acquire().await).await.is_ok())
        }),
        ..PLAIN
    },
    Feature {
        name: "shedder",
        rules: |case| format!("[[load_shed]]\nmax_limit = {}\n", slots(case)),
        layer: Some(|case| case.through(&shedder(case))),
        without_tower: Some(shedding),
        ..PLAIN
    },
    Feature {
        name: "shedder, tenants queueing",
        kind: Kind::Crowded,
        mark: Mark::Header,
        rules: |case| {
            format!("[[load_shed]]\nmax_limit = {}\ntenant = 'header:x-api-key'\n", slots(case))
        },
        layer: Some(|case| case.through(&shedder(case))),
        without_tower: Some(shedding),
    },
    Feature {
        name: "breaker",
        rules: |case| breaker_rule(case, ""),
        layer: Some(|case| case.through(&opened(case, CircuitBreakerLayer::new()))),
        without_tower: Some(|case| {
            let breaker = opened(case, CircuitBreakerLayer::new()).handle().breaker("/");
            subject(case, async move |_, _| {
                breaker.try_acquire().map(|permit| permit.settle(Outcome::Success)).is_ok()
            })
        }),
        ..PLAIN
    },
    Feature {
        name: "breaker by header",
        mark: Mark::Header,
        rules: |case| breaker_rule(case, &format!("{BY_HEADER}\nmax_keys = 100000")),
        layer: Some(|case| {
            let layer = CircuitBreakerLayer::builder().key(by_header()).max_keys(100_000);
            case.through(&opened(case, layer.build().unwrap()))
        }),
        ..PLAIN
    },
    Feature {
        name: "fallback",
        kind: Kind::RefusesOnly,
        rules: |_| "[[concurrency]]\nmax = 0\nfallback = { status = 503, body = 'Soon' }\n".into(),
        layer: Some(|case| {
            // A file's fallback gets this header unasked.
            let soon = Response::builder().status(503).header("content-type", "text/plain");
            let soon = soon.body("Soon").unwrap();
            case.through(&ConcurrencyLayer::builder(0).fallback(soon).build().unwrap())
        }),
        ..PLAIN
    },
    Feature {
        name: "mock rules",
        kind: Kind::Mocked,
        rules: mock_rules,
        layer: Some(|case| {
            case.through(&MockLayer::new(Mock::from_rules(mock_rules(case)).unwrap()))
        }),
        ..PLAIN
    },
    ALL_FOUR,
    Feature { name: "the same, watched by a monitor", kind: Kind::Watched, ..ALL_FOUR },
];

fn by_header() -> key::Key {
    key::header(API_KEY.as_str())
}

/// A rate and its burst. None lets a key go idle, and a refusing one admits a key's first request.
fn rate(case: Case) -> (&'static str, u64) {
    match (case.admits, case.kind) {
        (false, _) => ("1/day", 1),
        (true, Kind::Delayed) => ("10000/s", 1),
        (true, _) => ("1/s", 100_000_000),
    }
}

fn limit(case: Case) -> Limit {
    let (rate, burst) = rate(case);
    Limit::token_bucket(rate.parse::<Rate>().unwrap()).burst(burst)
}

fn rate_rule(case: Case, keys: &str) -> String {
    let (rate, burst) = rate(case);
    format!("[[rate_limit]]\nrate = '{rate}'\nburst = {burst}\n{keys}\n")
}

fn rate_layer(case: Case) -> RateLimitBuilder {
    RateLimitLayer::builder(limit(case)).clock(case.clock())
}

fn rate_by(case: Case, key: impl Into<key::Key>) -> Subject {
    case.through(&rate_layer(case).key(key).build().unwrap())
}

fn proxies(case: Case) -> Vec<String> {
    let inner = (1..case.size.networks).map(|n| format!("10.{}.0.0/20", n - 1));
    inner.chain(["127.0.0.1".into()]).collect()
}

/// Each has a prefix of its own, so that it finds no counts of an earlier case.
fn redis_rule(case: Case, mode: &str) -> String {
    let rule = rate_rule(case, &format!("{BY_HEADER}\nshared = '{mode}'"));
    let (url, prefix) = (case.redis, fastrand::u32(..));
    format!("{rule}[redis]\nurl = '{url}'\ntimeout = '10s'\nprefix = 'p{prefix}'\n")
}

fn redis_layer(case: Case, mode: fn(&RedisStore) -> Sharing) -> Subject {
    let store = RedisStore::builder(case.redis).timeout(WAIT).build().unwrap();
    let name = format!("n{}", fastrand::u32(..));
    case.through(&rate_layer(case).key(by_header()).shared(mode(&store), &name).build().unwrap())
}

/// A crowd gets one, so that all the rest queue.
fn slots(case: Case) -> usize {
    match (case.admits, case.kind) {
        (false, _) => 0,
        (true, Kind::Crowded) => 1,
        (true, _) => 512,
    }
}

fn keyed_slots(case: Case) -> ConcurrencyLayer {
    ConcurrencyLayer::builder(slots(case)).key(by_header()).build().unwrap()
}

fn queued_slots(case: Case) -> ConcurrencyLayer {
    ConcurrencyLayer::builder(slots(case)).queue(10_000).wait(WAIT).build().unwrap()
}

fn shedder(case: Case) -> LoadShedLayer {
    let layer = LoadShedLayer::builder().max_limit(slots(case));
    if case.kind == Kind::Crowded { layer.tenant(by_header()) } else { layer }.build().unwrap()
}

fn shedding(case: Case) -> Subject {
    let shedder = shedder(case).shedder();
    subject(case, async move |traffic, n| {
        let permit = shedder.acquire_as(Caller::default().tenant(&(n % traffic.callers))).await;
        case.holding(permit).await.map(|permit| permit.finish(Outcome::Success)).is_ok()
    })
}

fn breaker_rule(case: Case, keys: &str) -> String {
    format!("[[circuit_breaker]]\n{keys}\n{}", if case.admits { "" } else { "force = 'open'\n" })
}

fn opened(case: Case, layer: CircuitBreakerLayer) -> CircuitBreakerLayer {
    if !case.admits {
        layer.handle().force_open();
    }
    layer
}

fn mock_rules(case: Case) -> String {
    let respond = "respond = { status = 503, json = { key = '{{header.x-api-key}}' } }";
    case.for_each_route("mock", respond)
}
