//! What the README shows first must be safe to paste. On real sockets, one address misbehaves
//! beside twenty ordinary callers, who must get 99% of their answers.
//!
//! Callers are told apart by their source addresses, which needs all of 127/8 to be loopback.

#![cfg(target_os = "linux")]

mod callers;
mod servers;

use std::net::Ipv4Addr;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::Mutex;

use self::callers::{Trick, ordinary_caller, viewer};
use self::servers::Setup;

/// Each test overloads a server and holds many sockets, so they take turns.
async fn take_turn() -> impl Sized {
    static TURN: Mutex<()> = Mutex::const_new(());
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    TURN.lock().await
}

async fn the_others_are_served_beside(trick: Trick) {
    let _turn = take_turn().await;
    let shares = join_all(Setup::ALL.map(async |setup| {
        let server = setup.start().await;
        let awkward = tokio::spawn(trick.play(server.address));
        // With a head start, the awkward caller is the first that the layers hear of.
        tokio::time::sleep(Duration::from_millis(500)).await;
        let others = (1..=20).map(|number| tokio::spawn(ordinary_caller(server.address, number)));
        let answers = join_all(others).await.into_iter().flat_map(Result::unwrap);
        let answers: Vec<_> = answers.collect();
        awkward.abort();
        assert!(!awkward.await.is_err_and(|error| error.is_panic()));
        let refused: Vec<_> = answers.iter().filter_map(|answer| answer.as_ref().err()).collect();
        println!(
            "{setup:?}: {} of {} lost, first {:?}",
            refused.len(),
            answers.len(),
            refused.first()
        );
        assert!(server.saw_the_awkward_caller(), "{setup:?}");
        1.0 - refused.len() as f64 / answers.len() as f64
    }));
    let shares = shares.await;
    assert!(shares.iter().all(|&share| share >= 0.99), "{shares:?}");
}

macro_rules! cases {
    ($($name:ident: $trick:ident,)+) => {$(
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        async fn $name() {
            the_others_are_served_beside(Trick::$trick).await;
        }
    )+};
}

cases! {
    one_address_floods: Flood,
    one_address_holds_streams_open: HoldStreams,
    one_address_holds_uploads_open: HoldUploads,
    one_address_reads_nothing: ReadNothing,
    one_address_sends_what_fails: Fail,
    one_address_cancels_at_once: Cancel,
    one_address_sets_tiny_deadlines: TinyDeadlines,
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn five_thousand_viewers_stream_at_once() {
    let _turn = take_turn().await;
    for setup in [Setup::Axum, Setup::PolicyLayer] {
        let server = setup.start().await;
        let mut viewers = Vec::new();
        for network in 0..100 {
            let sources = (1..=50).map(|host| Ipv4Addr::new(127, 1, network, host));
            viewers.extend(join_all(sources.map(|source| viewer(server.address, source))).await);
        }
        assert_eq!(viewers.iter().flatten().count(), 5_000, "{setup:?}");
    }
}
