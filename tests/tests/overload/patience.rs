//! How the shedder learns, or is told, how long callers wait.

use tokio::time::{sleep, timeout};
use tower_weir_tests::millis;

use crate::shedding::{state, warmed, work};
use crate::support::{Backend, all, answered, job, shedder, with_header};

#[tokio::test(start_paused = true)]
async fn where_the_patience_is_known_nobody_has_to_time_out() {
    let told =
        [("grpc-timeout", "1S"), ("x-request-timeout-ms", "1000")].map(|field| (shedder(), field));
    let set = (shedder().wait(millis(500)), ("x-other", "1"));
    for (builder, (name, value)) in told.into_iter().chain([set]) {
        let (layer, app) = warmed(builder, &Backend::new(4)).await;
        let calls = app.load(1.0, millis(4_000), |it| with_header(work(it), name, value)).await;
        assert_eq!(state(&layer), "shedding", "{name}");
        let calls = calls.calls().await;
        assert!(calls.iter().all(|call| call.answer.is_some()), "{name}");
        assert!(answered(&calls) > 760, "{name}: {}", answered(&calls));
    }
}

#[tokio::test(start_paused = true)]
async fn the_timeouts_of_a_crowd_add_up() {
    for addresses in [2, 5, 60, 100_000] {
        let (layer, app) = warmed(shedder(), &Backend::new(4)).await;
        let of_crowd = |it| with_header(work(it), "tenant", &(it % addresses).to_string());
        app.load(1.0, millis(2_000), of_crowd).await;
        assert_eq!(state(&layer), "shedding", "{addresses}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_times_out_on_purpose_gets_nobody_else_refused() {
    for patience_ms in [1, 50, 150, 400] {
        let (_, app) = warmed(shedder(), &Backend::new(4)).await;
        for _ in 0..5 {
            let sabotage = (0..300).map(|number| {
                let mut call = app.send(with_header(work(number), "tenant", "saboteur"));
                tokio::spawn(async move {
                    _ = timeout(millis(patience_ms), &mut call).await;
                    call.abort();
                })
            });
            let sabotage: Vec<_> = sabotage.collect();
            sleep(millis(patience_ms)).await;
            let burst =
                (0..100).map(|it| app.send(with_header(work(it), "tenant", &it.to_string())));
            assert_eq!(all(burst).await, [Ok(()); 100], "{patience_ms} ms");
            all(sabotage).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_fixed_number_of_clients_that_all_hang_up_start_no_shedding() {
    let (layer, app) = warmed(shedder(), &Backend::new(4)).await;
    for _ in 0..3 {
        let client = async |_| loop {
            assert_eq!(app.call(job("/", 20)).await, Ok(()));
        };
        let clients = futures_util::future::join_all((0..256).map(client));
        assert!(timeout(millis(5_000), clients).await.is_err());
        assert_eq!(state(&layer), "healthy");
    }
}
