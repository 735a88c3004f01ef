//! What a policy costs as its rules grow in number: to match, to load and to monitor.
//!
//! An argument picks `matching`, `loading` or `monitoring`, which needs Linux.

use std::hint::black_box;
use std::thread::sleep;
use std::time::{Duration, Instant};

use axum::body::Body;
use http::{HeaderName, HeaderValue, Request, Uri};
use tokio::runtime::Runtime;
use tower::{Layer, Service};
use tower_weir::PolicyLayer;
use tower_weir::policy::PolicyFile;
use tower_weir_bench::calls::{Bare, plain, serve};
use tower_weir_bench::table::{self, whole};
use tower_weir_bench::timing::{side_by_side, wanted};
use tower_weir_config::{Matcher, RuleTable};
use tower_weir_testkit::process::cpu_time;

const GENEROUS: &str = "rate = '100/s'\nburst = 1000000000";

/// A way to tell rules apart: the keys of rule `#`, and the path and header of a request for it.
struct Scenario {
    case: &'static str,
    keys: &'static str,
    path: &'static str,
    header: (&'static str, &'static str),
}

const SCENARIOS: [Scenario; 4] = [
    Scenario {
        case: "prefix",
        keys: "prefix = '/service-#'",
        path: "/service-#/items/42",
        header: ("accept", "*/*"),
    },
    Scenario {
        case: "a path with parameters",
        keys: "path = '/api/v1/{tenant}/thing-#/{id}'\nmethod = 'GET'",
        path: "/api/v1/acme/thing-#/42",
        header: ("accept", "*/*"),
    },
    Scenario {
        case: "host",
        keys: "prefix = '/api'\nhost = 'shop-#.example.com'",
        path: "/api/items",
        header: ("host", "shop-#.example.com"),
    },
    Scenario {
        case: "a header's value",
        keys: "headers = { x-tenant = 'tenant-#' }",
        path: "/api/items",
        header: ("x-tenant", "tenant-#"),
    },
];

impl Scenario {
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

/// Static, so that copying a request counts no references.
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

fn matching() {
    table::start("rules differ by | 10 rules: | 1,000 rules: | ratio: | target");
    let print = |case: &str, few: f64, many: f64| {
        let (ratio, verdict) = (many / few, table::verdict(many <= few * 2.0));
        println!("| {case} | {few:.0} ns | {many:.0} ns | {ratio:.1}x | at most 2x, {verdict} |");
    };
    for scenario in &SCENARIOS {
        let [few, many] = [10, 1_000].map(|rules| {
            let file: PolicyFile = scenario.policy(rules).parse().unwrap();
            let matcher: Matcher =
                file.rate_limit.iter().map(|rule| rule.common().matching).collect();
            let heads: Vec<_> = (0..1_000)
                .map(scenario.requests(rules))
                .map(|request| request.into_parts().0)
                .collect();
            move |_, count| {
                for head in heads.iter().cycle().take(count as usize) {
                    assert_eq!(matcher.possibly(head).count(), 1);
                }
            }
        });
        let [few, many] = side_by_side(1, [&few, &many]);
        print(scenario.case, few, many);
    }
    let (scenario, runtime) = (&SCENARIOS[0], &Runtime::new().unwrap());
    let requests = [10, 1_000].map(|rules| (rules, scenario.requests(rules)));
    let [few, many] = requests.each_ref().map(|(rules, requests)| {
        serving(
            runtime,
            scenario.policy(*rules).parse::<PolicyLayer>().unwrap().layer(Bare),
            requests,
        )
    });
    let [bare, few, many] = side_by_side(1, [&serving(runtime, Bare, &requests[0].1), &few, &many]);
    print("prefix, with the whole layer and that rule's rate limit", few - bare, many - bare);
}

fn loading() {
    table::start("rules: | load: | reload with one rule changed: | with all changed:");
    for rules in [100, 1_000, 10_000] {
        let (text, policy) = (SCENARIOS[1].policy(rules), PolicyLayer::builder().build());
        let versions =
            [text.clone(), text.replacen("100/s", "200/s", 1), text.replace("100/s", "300/s")];
        let [load, one, all] = versions.map(|version| {
            let started = Instant::now();
            policy.handle().reload(&version).unwrap();
            started.elapsed().as_secs_f64() * 1e3
        });
        println!("| {} | {load:.1} ms | {one:.1} ms | {all:.1} ms |", whole(rules as f64));
    }
}

fn monitoring() {
    table::start("rules: | monitor's thread, each second: | one scrape:");
    let used = || cpu_time(std::process::id()).expect("this is Linux");
    for rules in [10, 1_000, 10_000] {
        let policy: PolicyLayer = SCENARIOS[0].policy(rules).parse().unwrap();
        let monitor = policy.monitor();
        // By then the last round's monitor has ended, and three whole ticks follow.
        sleep(Duration::from_millis(1_500));
        let before = used();
        sleep(Duration::from_secs(3));
        let tick = (used() - before).as_secs_f64() * 1e3 / 3.0;
        let start = Instant::now();
        black_box(monitor.prometheus());
        let scrape = start.elapsed().as_secs_f64() * 1e3;
        println!("| {} | {tick:.1} ms | {scrape:.1} ms |", whole(rules as f64));
    }
}

fn main() {
    let parts = [("matching", matching as fn()), ("loading", loading), ("monitoring", monitoring)];
    parts.into_iter().filter(|(name, _)| wanted(name)).for_each(|(_, run)| run());
}
