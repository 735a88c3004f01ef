//! What release 0.1.0 left in Redis.

use std::time::SystemTime;

use tower::Layer;
use tower_weir::PolicyLayer;
use tower_weir_tests::{from_peer, handler};

use crate::support::*;

#[tokio::test]
async fn counts_that_the_last_release_wrote_still_hold() {
    let server = RedisServer::start("");
    let mut connection = redis::Client::open(server.url()).unwrap().get_connection().unwrap();
    let recorded = include_str!("released.txt").lines().filter_map(|line| line.split_once('\t'));
    for (key, hex) in recorded {
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        let mut value: Vec<_> = (0..hex.len()).step_by(2).map(byte).collect();
        // A value's times are relative to its first field, so this makes it a recent one.
        let written = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros() as f64;
        value[..8].copy_from_slice(&written.to_le_bytes());
        redis::cmd("SET").arg(key).arg(value).exec(&mut connection).unwrap();
    }

    let redis = format!("[redis]\nurl = '{}'\ntimeout = '10s'\n", server.url());
    let policy: PolicyLayer = (redis + include_str!("released.toml")).parse().unwrap();
    let service = policy.layer(handler());
    for path in ["/token", "/leaky", "/fixed", "/sliding", "/both", "/plans", "/unnamed"] {
        let request = || from_peer("127.0.0.1:4000", path, &[("x-user", "ann")]);
        assert_eq!(tower_weir_tests::admitted(&service, 10, request).await, 4, "{path}");
    }
}
