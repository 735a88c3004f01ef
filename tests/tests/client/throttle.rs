use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};
use tower::Layer;
use tower_weir::{ClientLayer, Priority, Refusal, ThrottleLayer};
use tower_weir_tests::{get, millis, seconds, send, status};

use crate::support::{answer, first_answer, scripted};

#[tokio::test(start_paused = true)]
async fn all_calls_to_a_host_wait_and_then_resume_gradually_by_priority() {
    for refusal in [429, 503] {
        let (log, server) = first_answer(refusal, &[("retry-after", "2")]);
        let client = ThrottleLayer::new().layer(server);
        let mut high = get("http://a/", &[("x-name", "high")]);
        high.extensions_mut().insert(Priority::High);
        assert_eq!(status(&client, get("http://a/", &[])).await, refusal);
        assert_eq!(status(&client, get("http://b/", &[])).await, 200);
        let calls = (0..30).map(|_| get("http://a/", &[])).chain([high]);
        let statuses = join_all(calls.map(|request| status(&client, request))).await;
        assert_eq!(statuses, [200; 31]);

        let seen = log.all();
        assert_eq!(seen[1].at, Duration::ZERO);
        assert_eq!(seen[2].headers["x-name"], "high");
        // An overloaded server is still offered what matters more than the call that it refused.
        assert_eq!(seen[2].at, if refusal == 429 { seconds(2) } else { Duration::ZERO });
        if refusal == 429 {
            assert!((millis(2_200)..seconds(3)).contains(&seen[32].at), "{:?}", seen[32].at);
        }
        assert!(seen[3].at >= seconds(2), "{refusal}: {:?}", seen[3].at);
    }
}

#[tokio::test(start_paused = true)]
async fn one_stray_refusal_leaves_no_lasting_limit() {
    let (_, server) =
        scripted(
            |n, _| if n == 5 { answer(429, &[("retry-after", "1")]) } else { answer(200, &[]) },
        );
    let client = ClientLayer::new().layer(server);
    let start = Instant::now();
    for _ in 0..5_000 {
        assert_eq!(status(&client, get("/", &[])).await, 200);
    }
    assert!(start.elapsed() < seconds(2), "{:?}", start.elapsed());
}

#[tokio::test(start_paused = true)]
async fn an_excessive_demand_fails_calls_at_once_and_binds_for_a_minute() {
    let by_wait: &[_] = &[("retry-after", "99999999999999999999")];
    let by_quota: &[_] = &[("ratelimit", "\"day\";r=0;t=86400")];
    for (first, fields) in [(429, by_wait), (200, by_quota)] {
        let (log, server) = first_answer(first, fields);
        let client = ClientLayer::new().layer(server);
        let start = Instant::now();
        status(&client, get("/", &[])).await;
        let refused = send(&client, get("/", &[])).await;
        let wait = refused.extensions().get().and_then(Refusal::retry_after).unwrap();
        assert_eq!(
            (refused.status().as_u16(), log.len(), start.elapsed()),
            (429, 1, Duration::ZERO)
        );
        assert!(wait >= seconds(86_400));

        sleep(seconds(60)).await;
        for _ in 0..20 {
            assert_eq!(status(&client, get("/", &[])).await, 200, "{fields:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_cannot_wait_is_refused_at_once_and_one_that_leaves_frees_its_place() {
    let (log, server) = first_answer(429, &[("retry-after", "5")]);
    let layer = ThrottleLayer::new();
    let client = layer.layer(server);
    status(&client, get("/", &[])).await;
    assert_eq!(status(&client, get("/", &[("x-request-timeout-ms", "1000")])).await, 429);

    let leaver = tokio::spawn(send(&client, get("/", &[])));
    let stayer = tokio::spawn(send(&client, get("/", &[("x-request-timeout-ms", "9000")])));
    sleep(seconds(1)).await;
    assert_eq!(layer.handle().stats().now.queued, Some(2));
    leaver.abort();
    assert_eq!(stayer.await.unwrap().status(), 200);
    assert_eq!(crate::support::timeout_ms(&log.all()[1]), Some(4_000));
}

#[tokio::test(start_paused = true)]
async fn a_late_answers_older_figure_is_ignored() {
    let (log, server) = scripted(|number, _| match number {
        0 => answer(200, &[("ratelimit", "\"api\";r=1;t=10"), ("x-delay", "100")]),
        _ => answer(200, &[("ratelimit", "\"api\";r=0;t=10"), ("x-delay", "10")]),
    });
    let client = ThrottleLayer::new().layer(server);
    join_all([(); 2].map(|()| status(&client, get("/", &[])))).await;
    status(&client, get("/", &[])).await;
    assert!(log.all()[2].at >= seconds(10));
}

#[tokio::test(start_paused = true)]
async fn a_quota_of_tokens_holds_calls_back_by_their_usual_cost() {
    let (log, server) = scripted(|number, _| {
        let left = 10_500_usize.saturating_sub(1_000 * (number + 1)).to_string();
        answer(200, &[("x-ratelimit-remaining-tokens", &left), ("x-ratelimit-reset-tokens", "30s")])
    });
    let client = ThrottleLayer::new().layer(server);
    for _ in 0..11 {
        status(&client, get("/", &[])).await;
    }
    assert_eq!([9, 10].map(|number| log.all()[number].at), [Duration::ZERO, seconds(30)]);
}

#[tokio::test(start_paused = true)]
async fn calls_that_an_open_breaker_refuses_use_none_of_the_quota() {
    let quota = [("x-ratelimit-remaining", "5"), ("x-ratelimit-reset", "3600")];
    for bucket in [&[][..], &[("x-ratelimit-resource", "core")]] {
        let (_, server) = scripted(move |_, _| answer(200, &[&quota, bucket].concat()));
        let layer = ClientLayer::new();
        let client = layer.layer(server);
        status(&client, get("/repos", &[])).await;
        layer.breaker_handle().force_open();
        for _ in 0..10 {
            status(&client, get("/repos", &[])).await;
        }
        layer.breaker_handle().unforce();
        assert_eq!(status(&client, get("/repos", &[])).await, 200, "{bucket:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn calls_that_a_paused_host_never_gets_use_none_of_their_buckets_quota() {
    let (_, server) = scripted(|number, _| {
        let fields = [
            ("x-ratelimit-resource", "core"),
            ("x-ratelimit-remaining", "5"),
            ("x-ratelimit-reset", "3600"),
        ];
        if number == 1 { answer(429, &[("retry-after", "5")]) } else { answer(200, &fields) }
    });
    let client = ThrottleLayer::new().layer(server);
    for path in ["/repos", "/search"] {
        status(&client, get(path, &[])).await;
    }
    // Some cannot wait for the pause to end, and others leave while they wait.
    for _ in 0..5 {
        assert_eq!(status(&client, get("/repos", &[("x-request-timeout-ms", "100")])).await, 429);
        timeout(millis(100), status(&client, get("/repos", &[]))).await.unwrap_err();
    }
    assert_eq!(status(&client, get("/repos", &[])).await, 200);
}

#[tokio::test(start_paused = true)]
async fn one_used_up_bucket_holds_back_no_other() {
    for (field, used_up, same, other) in [
        ("x-ratelimit-resource", "/search/issues", "/search/users", "/repos/a/b"),
        (
            "x-ratelimit-bucket",
            "/channels/1/messages/5",
            "/channels/1/messages/6",
            "/channels/2/messages/5",
        ),
    ] {
        let (log, server) = scripted(move |number, _| {
            let left = if number == 0 { "0" } else { "9" };
            answer(
                200,
                &[(field, "x"), ("x-ratelimit-remaining", left), ("x-ratelimit-reset", "30")],
            )
        });
        let client = ThrottleLayer::new().layer(server);
        for path in [used_up, other, same] {
            status(&client, get(path, &[])).await;
        }
        assert_eq!([1, 2].map(|number| log.all()[number].at), [Duration::ZERO, seconds(30)]);
    }
}

#[tokio::test(start_paused = true)]
async fn calls_that_left_before_buckets_were_known_count_only_in_their_own() {
    for (others, next_leaves_at) in [("/search/b", seconds(30)), ("/repos/b", millis(100))] {
        let (log, server) = scripted(|number, path| {
            let left = if path.starts_with("/search") { 4 - number.min(4) } else { 99 };
            let delay = if number == 0 { "10" } else { "100" };
            let (left, reset) = (left.to_string(), ("x-ratelimit-reset", "30"));
            let bucket = ("x-ratelimit-resource", "x");
            answer(200, &[bucket, ("x-ratelimit-remaining", &left), reset, ("x-delay", delay)])
        });
        let client = ThrottleLayer::new().layer(server);
        let twice = async {
            status(&client, get("/search/a", &[])).await;
            status(&client, get("/search/a", &[])).await
        };
        tokio::join!(twice, join_all((0..4).map(|_| status(&client, get(others, &[])))));
        assert!(log.all()[5].at.abs_diff(next_leaves_at) <= millis(10), "{others}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_before_any_quota_was_known_leaves_its_refill_trusted() {
    let quota = |left| {
        let limit = ("x-ratelimit-limit-requests", "10");
        [limit, ("x-ratelimit-remaining-requests", left), ("x-ratelimit-reset-requests", "10s")]
    };
    let (log, server) =
        scripted(move |number, _| answer(if number == 0 { 429 } else { 200 }, &quota("0")));
    let client = ThrottleLayer::new().layer(server);
    for _ in 0..3 {
        status(&client, get("/", &[])).await;
    }
    assert!(log.all()[2].at < seconds(3), "{:?}", log.all()[2].at);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_only_refuses_gets_twice_what_it_accepts_and_all_that_is_critical() {
    fastrand::seed(1);
    let start = Instant::now();
    let accepted_in = parking_lot::Mutex::new((0, 0));
    let (log, server) = scripted(move |_, _| {
        let (tenth, count) = &mut *accepted_in.lock();
        let now = start.elapsed().as_millis() / 100;
        *count = if std::mem::replace(tenth, now) == now { *count + 1 } else { 1 };
        answer(if *count <= 10 || start.elapsed() >= seconds(20) { 200 } else { 429 }, &[])
    });
    let client = ThrottleLayer::new().layer(server);
    let mut refused_here = Vec::new();
    for number in 0..25_000 {
        let priority = if number % 20 == 0 { Priority::Critical } else { Priority::Low };
        let mut request = get("/", &[]);
        request.extensions_mut().insert(priority);
        if send(&client, request).await.extensions().get::<Refusal>().is_some() {
            refused_here.push((priority, start.elapsed()));
        }
        tokio::time::advance(millis(1)).await;
    }
    let sent = log.all().iter().filter(|seen| (10..20).contains(&seen.at.as_secs())).count();
    assert!((1_800..2_300).contains(&sent), "{sent}");
    assert!(
        refused_here.iter().all(|&(priority, at)| priority == Priority::Low && at <= seconds(22))
    );
}

#[tokio::test(start_paused = true)]
async fn shadow_mode_counts_the_waits_and_makes_none() {
    let (log, server) = first_answer(429, &[("retry-after", "5")]);
    let layer = ThrottleLayer::builder().shadow(true).build().unwrap();
    let client = layer.layer(server);
    for _ in 0..3 {
        status(&client, get("/", &[])).await;
    }
    assert_eq!((log.all()[2].at, layer.handle().stats().delayed), (Duration::ZERO, 2));
}
