//! Shared fixed windows beside the `limitador` crate's, under the load of the `redis` benchmark,
//! on a Redis that this starts.
//!
//! The build needs OpenSSL's headers and libclang. It also compiles RocksDB, which is never called,
//! unless `ROCKSDB_LIB_DIR` names a folder that has the library. On Debian:
//!
//! ```sh
//! apt-get install libclang-dev librocksdb-dev libssl-dev pkg-config redis-server
//! export ROCKSDB_LIB_DIR="/usr/lib/$(gcc -print-multiarch)"
//! cargo run --release --manifest-path peers/limitador/Cargo.toml
//! ```

#[allow(dead_code)]
#[path = "../../../crates/tower-weir-bench/src/bin/redis/contender.rs"]
mod contender;
#[allow(dead_code)]
#[path = "../../../crates/tower-weir-bench/src/bin/redis/load.rs"]
mod load;
mod peer;
#[allow(dead_code)]
#[path = "../../../crates/tower-weir-bench/src/table.rs"]
mod table;

use tokio::runtime::Builder;
use tower_weir::{Limit, Rate};
use tower_weir_testkit::redis_server::RedisServer;

use crate::contender::{Contender, Design};
use crate::load::{Limiter, Load};
use crate::peer::{Limitador, Storage};

const ROUNDS: usize = 5;
const MANY: usize = 512;
/// A limit that admits everything, and keeps each key in Redis for the whole run.
const ROOMY: Rate = Rate::per_minute(3_000_000_000);

fn main() {
    let server = RedisServer::start("");
    let url = server.url();
    let exact = (Design::Exact(Limit::fixed_window(ROOMY)), Storage::Direct);
    let leased = (Design::Leased(Limit::fixed_window(ROOMY)), Storage::Cached);
    let cases = [
        ("exact, one hot key", exact, Load::new(MANY, 1)),
        ("exact, 100,000 keys", exact, Load::new(MANY, 100_000)),
        ("exact, one request at a time", exact, Load::new(1, 1)),
        ("leased or cached, one hot key", leased, Load::new(MANY, 1)),
        ("leased or cached, 1,000 keys", leased, Load::new(MANY, 1_000)),
    ];
    table::start(
        "decisions a second | usual: | limitador: | tower-weir: | tower-weir / limitador:",
    );
    for (name, (design, storage), load) in cases {
        let mut rounds = [(); ROUNDS].map(|()| {
            [
                per_second(load, &server, Contender::connect(Design::Usual, &url, 1)),
                per_second(load, &server, Limitador::connect(storage, &url, ROOMY)),
                per_second(load, &server, Contender::connect(design, &url, 1)),
            ]
        });
        let ratio = |[_, theirs, ours]: &[f64; 3]| ours / theirs;
        rounds.sort_by(|a, b| ratio(a).total_cmp(&ratio(b)));
        let middle = rounds[ROUNDS / 2];
        println!("| {name} | {} | {:.1} |", middle.map(table::rough).join(" | "), ratio(&middle));
    }
}

/// Each run has a runtime of its own, so that no contender's background tasks slow the next.
fn per_second(load: Load, server: &RedisServer, connect: impl Future<Output: Limiter>) -> f64 {
    let runtime = Builder::new_current_thread().enable_all().build().expect("a runtime");
    runtime.block_on(async {
        let instance = connect.await;
        load.run(&[instance], std::slice::from_ref(server)).await.per_second
    })
}
