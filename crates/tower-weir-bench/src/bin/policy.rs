//! What a policy costs: beside the same layers in code, and as its rules grow in number.

use std::time::{Duration, Instant};

use axum::body::Body;
use http::{HeaderName, HeaderValue, Request, Uri};
use tokio::runtime::Runtime;
use tower::{Layer, Service};
use tower_weir::{
    CircuitBreakerLayer, ConcurrencyLayer, Limit, LoadShedLayer, Monitor, PolicyFile, PolicyLayer,
    Rate, RateLimitLayer, key,
};
use tower_weir_bench::calls::{Bare, plain, serve};
use tower_weir_bench::timing::{side_by_side, wanted};
use tower_weir_config::{Matcher, RuleTable};

const GENEROUS: &str = "rate = '100/s'\nburst = 1000000000";

/// A way to tell rules apart: the keys of rule `#`, and the path and header of a request for it.
struct Shape {
    case: &'static str,
    keys: &'static str,
    path: &'static str,
    header: (&'static str, &'static str),
}

const SHAPES: [Shape; 4] = [
    Shape {
        case: "prefixes",
        keys: "prefix = '/service-#'",
        path: "/service-#/items/42",
        header: ("accept", "*/*"),
    },
    Shape {
        case: "paths with parameters",
        keys: "path = '/api/v1/{tenant}/thing-#/{id}'\nmethod = 'GET'",
        path: "/api/v1/acme/thing-#/42",
        header: ("accept", "*/*"),
    },
    Shape {
        case: "hosts",
        keys: "prefix = '/api'\nhost = 'shop-#.example.com'",
        path: "/api/items",
        header: ("host", "shop-#.example.com"),
    },
    Shape {
        case: "headers",
        keys: "headers = { x-tenant = 'tenant-#' }",
        path: "/api/items",
        header: ("x-tenant", "tenant-#"),
    },
];

impl Shape {
    fn policy(&self, rules: usize) -> String {
        let rule = |number| {
            format!(
                "[[rate_limit]]\nname = 'r{number}'\n{GENEROUS}\n{}\n",
                numbered(self.keys, number)
            )
        };
        (0..rules).map(rule).collect()
    }

    /// As many for 10 rules as for 1,000, spread evenly over them in no order.
    fn requests(&self, rules: usize) -> impl Fn(u64) -> Request<Body> + Sync + use<> {
        let name = HeaderName::from_static(self.header.0);
        let heads = (0..1_000).map(|number| {
            let value = HeaderValue::from_static(numbered(self.header.1, number % rules));
            (Uri::from_static(numbered(self.path, number % rules)), value)
        });
        let mut heads: Vec<_> = heads.collect();
        fastrand::Rng::with_seed(1).shuffle(&mut heads);
        move |number| {
            let (mut request, (uri, value)) =
                (plain(number), heads[number as usize % 1_000].clone());
            *request.uri_mut() = uri;
            request.headers_mut().insert(&name, value);
            request
        }
    }
}

/// Static, so that threads which copy a request share no reference count.
fn numbered(text: &str, number: usize) -> &'static str {
    text.replace('#', &format!("{number:04}")).leak()
}

fn serving<S: Service<Request<Body>> + Clone + Sync>(
    runtime: &Runtime,
    service: S,
    request: &(impl Fn(u64) -> Request<Body> + Sync),
) -> impl Fn(usize, u64) + Sync {
    move |thread, count| serve(runtime, &service, request, thread, count)
}

fn beside_code(runtime: &Runtime) {
    let four = |keys: &str| {
        format!(
            "[[rate_limit]]\n{keys}\n{GENEROUS}\nkey = 'client-ip'\n[[concurrency]]\n{keys}\nmax = 512\n\
             [[load_shed]]\n[[circuit_breaker]]\n{keys}"
        )
    };
    let matched = format!("exempt = {{ path = '/healthz' }}\n{}", four("prefix = '/service-0000'"));
    let requests = SHAPES[0].requests(1);
    println!("\n| case | in code, ns | from a file, ns | difference | target |");
    println!("| --- | ---: | ---: | ---: | --- |");
    for (case, text, monitored) in [
        ("four layers", four(""), false),
        ("four layers, both monitored", four(""), true),
        ("four layers, with prefixes and an exemption", matched, false),
    ] {
        let limit = Limit::token_bucket(Rate::per_second(100)).burst(1_000_000_000);
        let rate = RateLimitLayer::builder(limit).key(key::client_ip()).build().unwrap();
        let code =
            (rate, ConcurrencyLayer::new(512), LoadShedLayer::new(), CircuitBreakerLayer::new());
        let policy: PolicyLayer = text.parse().unwrap();
        let _monitor = monitored.then(|| {
            Monitor::new().watch(&code.0).watch(&code.1).watch(&code.2).watch(&code.3);
            policy.monitor()
        });
        let bare_work = serving(runtime, Bare, &requests);
        let code_work = serving(runtime, code.layer(Bare), &requests);
        let file_work = serving(runtime, policy.layer(Bare), &requests);
        // A monitor times every request until it has seen how many there are.
        let started = Instant::now();
        while monitored && started.elapsed() < Duration::from_secs(2) {
            code_work(0, 1_000);
            file_work(0, 1_000);
        }
        for (threads, suffix) in [(1, ""), (2, ", two threads")] {
            let [bare, code, file] = side_by_side(threads, [&bare_work, &code_work, &file_work]);
            let (code, file, more) = (code - bare, file - bare, file - code);
            println!(
                "| {case}{suffix} | {code:.0} | {file:.0} | {more:+.0} | +100, {} |",
                verdict(more <= 100.0)
            );
        }
        assert!(
            policy
                .handle()
                .rules()
                .iter()
                .all(|rule| rule.stats().admitted > 0 && rule.stats().refused == 0)
        );
    }
}

fn as_rules_grow(runtime: &Runtime) {
    println!("\n| case | 10 rules, ns | 1,000 rules, ns | ratio | target |");
    println!("| --- | ---: | ---: | ---: | --- |");
    let print = |case: String, few: f64, many: f64| {
        println!(
            "| {case} | {few:.0} | {many:.0} | {:.2}x | 2x, {} |",
            many / few,
            verdict(many <= few * 2.0)
        );
    };
    for shape in &SHAPES {
        let [few, many] = [10, 1_000].map(|rules| {
            let file: PolicyFile = shape.policy(rules).parse().unwrap();
            let matcher: Matcher =
                file.rate_limit.iter().map(|rule| rule.basics().matching).collect();
            let heads: Vec<_> = (0..1_000)
                .map(shape.requests(rules))
                .map(|request| request.into_parts().0)
                .collect();
            move |_, count| {
                for head in heads.iter().cycle().take(count as usize) {
                    assert_eq!(matcher.possibly(head).count(), 1);
                }
            }
        });
        let [few, many] = side_by_side(1, [&few, &many]);
        print(format!("matching {}", shape.case), few, many);
    }
    let shape = &SHAPES[0];
    let requests = [10, 1_000].map(|rules| (rules, shape.requests(rules)));
    let [few, many] = requests.each_ref().map(|(rules, requests)| {
        serving(runtime, shape.policy(*rules).parse::<PolicyLayer>().unwrap().layer(Bare), requests)
    });
    let [bare, few, many] = side_by_side(1, [&serving(runtime, Bare, &requests[0].1), &few, &many]);
    print("matching prefixes, and the rate limit that matches".into(), few - bare, many - bare);
}

fn loading() {
    println!("\n| rules | load, ms | reload with one rule changed, ms | with all changed, ms |");
    println!("| ---: | ---: | ---: | ---: |");
    for rules in [100, 1_000, 10_000] {
        let (text, policy) = (SHAPES[1].policy(rules), PolicyLayer::builder().build());
        let versions =
            [text.clone(), text.replacen("100/s", "200/s", 1), text.replace("100/s", "300/s")];
        let [load, one, all] = versions.map(|version| {
            let started = Instant::now();
            policy.handle().reload(&version).unwrap();
            started.elapsed().as_secs_f64() * 1e3
        });
        println!("| {rules} | {load:.1} | {one:.1} | {all:.1} |");
    }
}

fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "missed" }
}

fn main() {
    let runtime = Runtime::new().unwrap();
    if wanted("beside code") {
        beside_code(&runtime);
    }
    if wanted("matching") {
        as_rules_grow(&runtime);
    }
    if wanted("loading") {
        loading();
    }
}
