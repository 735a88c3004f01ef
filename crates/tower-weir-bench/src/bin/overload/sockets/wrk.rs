//! What someone sees who benchmarks an app with wrk, before and after adding the shedder.

use std::process::Command;

use super::servers::Server;

/// Prints the results, and tells whether the shedder kept its share of the throughput.
pub(crate) fn wrk() -> bool {
    let mut met = true;
    println!(
        "| handler | connections | without | with | kept | refused |\n|{}",
        " --- |".repeat(6)
    );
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
            let kept = |[without, with]: &[Run; 2]| with.per_second / without.per_second;
            turns.sort_by(|a, b| kept(a).total_cmp(&kept(b)));
            let median @ [without, with] = &turns[turns.len() / 2];
            met &= kept(median) >= target && refused == 0.0;
            println!(
                "| {handler} | {connections} | {:.0}/s | {:.0}/s | {:.1}% | {refused} |",
                without.per_second,
                with.per_second,
                100.0 * kept(median),
            );
        }
    }
    met
}

struct Run {
    /// Successful responses a second.
    per_second: f64,
    refused: f64,
}

fn measure(handler: &str, connections: usize, protected: bool) -> Run {
    let (threads, seconds) = if handler == "empty" { (1, 1) } else { (2, 2) };
    let server = Server::axum(threads, protected);
    let output = Command::new("wrk")
        .args(["-t1", &format!("-c{connections}"), &format!("-d{seconds}s")])
        .arg(format!("http://{}/{handler}", server.address))
        .output()
        .expect("wrk is installed");
    let report = String::from_utf8_lossy(&output.stdout);
    let figure =
        |label: &str| report.split_once(label)?.1.split_whitespace().next()?.parse::<f64>().ok();
    let refused = figure("Non-2xx or 3xx responses:").unwrap_or(0.0);
    let per_second =
        figure("Requests/sec:").expect("wrk reports its rate") - refused / f64::from(seconds);
    Run { per_second, refused }
}
