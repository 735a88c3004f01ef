//! The order in which waiters are served, and who is turned away.

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use tower_weir::Reason;
use tower_weir_tests::millis;

use crate::support::{Backend, Job, all, answered, concurrency, job, with_header};

fn of_tenant(path: &str) -> Job {
    with_header(job(path, 10), "tenant", &path[1..2])
}

#[tokio::test(start_paused = true)]
async fn priority_goes_first_then_tenants_take_turns_oldest_first() {
    let backend = Backend::wide();
    let app = backend.behind(&concurrency(1).queue(10).build().unwrap());
    let sent = ["/first", "/low", "/a1", "/a2", "/a3", "/b1", "/b2", "/high", "/critical"];
    all(sent.map(|path| app.send(of_tenant(path)))).await;
    let served = ["/first", "/critical", "/high", "/a1", "/b1", "/a2", "/b2", "/a3", "/low"];
    assert_eq!(backend.started(), served);
}

#[tokio::test(start_paused = true)]
async fn a_burst_drains_oldest_first_however_long_it_takes() {
    let backend = Backend::wide();
    let app = backend.behind(&concurrency(1).queue(100).wait(millis(1000)).build().unwrap());
    let paths: Vec<_> = (0..90).map(|number| format!("/{number}")).collect();
    all(paths.iter().map(|path| app.send(job(path, 10)))).await;
    assert_eq!(backend.started(), paths);
}

#[tokio::test(start_paused = true)]
async fn a_standing_queue_serves_the_newest_so_that_answers_stay_in_time() {
    for (queue, wait) in [(100_000, 30_000), (256, 900), (16, 100)] {
        let app = Backend::wide()
            .behind(&concurrency(2).queue(queue).wait(millis(wait)).build().unwrap());
        let calls = app.load(0.6, millis(10_000), |_| job("/", 10)).await.calls().await;
        let prompt = calls.iter().filter(|call| call.took < millis(50));
        assert!(answered(prompt) > 1_800, "queue {queue}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_standing_queue_of_one_request_for_each_tenant_also_serves_the_newest() {
    let app = Backend::wide().behind(&concurrency(2).queue(100_000).build().unwrap());
    let own_tenant = |number: u64| with_header(job("/", 10), "tenant", &number.to_string());
    let calls = app.load(0.6, millis(10_000), own_tenant).await.calls().await;
    assert!(answered(calls.iter().filter(|call| call.took < millis(50))) > 1_800);
}

#[tokio::test(start_paused = true)]
async fn a_fixed_number_of_callers_is_never_starved() {
    let app =
        Backend::wide().behind(&concurrency(4).queue(256).wait(millis(1000)).build().unwrap());
    let caller = |_| {
        let app = app.clone();
        async move {
            for _ in 0..30 {
                assert_eq!(app.send(job("/", 10)).await.unwrap(), Ok(()));
            }
        }
    };
    join_all((0..128).map(caller)).await;
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_makes_room_only_for_someone_more_important() {
    let app = Backend::wide().behind(&concurrency(1).queue(2).build().unwrap());
    let sent = ["/first", "/low", "/normal", "/critical", "/normal", "/low"];
    let answers = all(sent.map(|path| app.send(job(path, 10)))).await;
    let full = Err(Reason::QueueFull);
    assert_eq!(answers, [Ok(()), full, Ok(()), Ok(()), full, full]);
}

#[tokio::test(start_paused = true)]
async fn one_tenant_cannot_keep_others_out_of_a_full_queue() {
    let backend = Backend::wide();
    let app = backend.behind(&concurrency(1).queue(4).build().unwrap());
    let sent = ["/a0", "/a1", "/a2", "/a3", "/a4", "/b1", "/a5", "/b2", "/b3"];
    all(sent.map(|path| app.send(of_tenant(path)))).await;
    assert_eq!(backend.started(), ["/a0", "/a3", "/b1", "/a4", "/b2"]);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_is_refused_at_the_longest_wait() {
    let app = Backend::wide().behind(&concurrency(1).wait(millis(200)).build().unwrap());
    let (_first, start) = (app.send(job("/", 5_000)), Instant::now());
    assert_eq!(app.send(job("/", 1)).await.unwrap(), Err(Reason::WaitedTooLong));
    assert_eq!(start.elapsed(), millis(200));
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_left_or_whose_grpc_timeout_passed_is_never_started() {
    let (layer, backend) = (concurrency(1).queue(10).build().unwrap(), Backend::wide());
    let app = backend.behind(&layer);
    let first = app.send(job("/first", 100));
    let gone = app.send(job("/gone", 1));
    let late = app.send(with_header(job("/late", 1), "grpc-timeout", "50m"));
    let patient = app.send(with_header(job("/patient", 1), "grpc-timeout", "1S"));
    let garbled = app.send(with_header(job("/garbled", 1), "grpc-timeout", "soon"));
    sleep(millis(10)).await;
    gone.abort();
    let answers = all([first, late, patient, garbled]).await;
    assert_eq!(answers, [Ok(()), Err(Reason::WaitedTooLong), Ok(()), Ok(())]);
    assert_eq!(backend.started(), ["/first", "/patient", "/garbled"]);
    assert_eq!(layer.handle().stats().now.in_flight, Some(0));
}

#[tokio::test(start_paused = true)]
async fn a_slot_won_too_late_to_use_goes_to_the_next_waiter() {
    let limiter = concurrency(1).queue(10).build().unwrap().limiter();
    let held = limiter.try_acquire().unwrap();
    let mut hasty = Box::pin(limiter.acquire_as(tower_weir::Caller::default().timeout(millis(50))));
    let mut gone = Box::pin(limiter.acquire());
    assert!(
        futures_util::poll!(&mut hasty).is_pending() && futures_util::poll!(&mut gone).is_pending()
    );
    drop(held);
    sleep(millis(60)).await;
    assert_eq!(hasty.await.unwrap_err().reason(), Reason::WaitedTooLong);
    assert!(limiter.try_acquire().is_err());
    drop(gone);
    assert!(limiter.try_acquire().is_ok());
}
