//! What someone sees who benchmarks an app with wrk, before and after adding the shedder.

use tower_weir_bench::table::{self, whole};
use tower_weir_bench::wrk::{self, Run};

use super::servers::Server;

/// Prints the results, and tells whether the shedder kept its share of the throughput.
pub(crate) fn wrk() -> bool {
    let mut met = true;
    table::start("handler | connections: | without: | with: | kept: | refused:");
    // An empty handler's throughput is the noisiest, so it takes the most turns.
    for (handler, turns, target) in [("empty", 8, 0.97), ("burn", 1, 0.95), ("sleep", 1, 0.95)] {
        for connections in [32, 256] {
            // Whichever goes second is at a disadvantage, so they take turns at that too.
            let turn = |turn: usize| {
                let order = [turn % 2 == 1, turn.is_multiple_of(2)];
                let mut runs = order.map(|protected| measure(handler, connections, protected));
                runs.rotate_left(turn % 2);
                runs
            };
            let mut turns: Vec<_> = (0..turns).map(turn).collect();
            let refused: f64 = turns.iter().map(|[_, with]| with.refused).sum();
            let kept = |[without, with]: &[Run; 2]| with.rate() / without.rate();
            turns.sort_by(|a, b| kept(a).total_cmp(&kept(b)));
            let median @ [without, with] = &turns[turns.len() / 2];
            met &= kept(median) >= target && refused == 0.0;
            println!(
                "| {handler} | {connections} | {}/s | {}/s | {:.1}% | {refused} |",
                whole(without.rate()),
                whole(with.rate()),
                100.0 * kept(median),
            );
        }
    }
    met
}

fn measure(handler: &str, connections: u32, protected: bool) -> Run {
    let (threads, seconds) = if handler == "empty" { (1, 1) } else { (2, 2) };
    let server = Server::axum(threads, protected);
    let url = format!("http://{}/{handler}", server.address);
    wrk::run(&url, connections, seconds, "").expect("wrk runs")
}
