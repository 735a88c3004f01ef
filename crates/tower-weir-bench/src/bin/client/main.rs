//! `ClientLayer` and `RetryLayer` beside reqwest-retry, backon and tower's retry with its budget.
//!
//! All cases but the last run in virtual time, so they give the same figures on any machine. An
//! argument picks the cases whose names contain it.

mod chain;
mod contender;
mod failures;
mod overhead;
mod quota;
mod servers;

use tower_weir_bench::table::{self, verdict};
use tower_weir_bench::timing::wanted;

use crate::contender::Contender;
use crate::quota::Api;

const HEDGING: Contender = Contender::Hedging(std::time::Duration::from_millis(25));

fn main() {
    table::start("case | ClientLayer: | RetryLayer: | reqwest-retry: | backon: | tower: | target");
    if wanted("dead") {
        let sent = Contender::COMPARED.map(|contender| failures::failing(contender, 1.0).0);
        let cells = sent.map(|sent| format!("{sent:.3}"));
        row("a dead service: requests for each call", &cells, "1.2", sent[0].max(sent[1]) <= 1.2);
    }
    if wanted("flaky") {
        let served = Contender::COMPARED.map(|contender| failures::failing(contender, 0.1).1);
        row(
            "10% of answers are 503: calls that succeed",
            &served.map(percent),
            "99.5%",
            served[0] >= 0.995,
        );
    }
    if wanted("quota") {
        quotas();
    }
    if wanted("chain") {
        let runs = Contender::COMPARED.map(|contender| chain::run(contender, 30));
        let cells = runs.each_ref().map(|run| {
            format!("{}; {}; {:.2}", percent(run.goodput), percent(run.critical), run.amplification)
        });
        let is_met = runs[0].goodput >= 0.9 && runs[0].critical >= 0.99;
        row("a chain at 3x: goodput; critical; load on the last", &cells, "90%; 99%", is_met);
    }
    if wanted("hedging") {
        let mut tails = Contender::COMPARED.map(failures::slow_tail);
        let unhedged = std::mem::replace(&mut tails[0], failures::slow_tail(HEDGING)).0;
        let cells = tails.map(|(tail, sent)| format!("{} ms; {sent:.3}", tail.as_millis()));
        let is_met = tails[0].0 * 5 <= unhedged && tails[0].1 <= 1.05;
        row("1% are slow, ClientLayer hedges: p99.9; requests", &cells, "5x lower; 1.05", is_met);
    }
    if wanted("time") {
        for (times, inner) in overhead::added().into_iter().zip(["a tower service", "reqwest"]) {
            let cells = times.map(|time| time.map(table::whole).unwrap_or_default());
            let fastest_peer = times[2..].iter().flatten().copied().fold(f64::INFINITY, f64::min);
            let is_met = times[0].is_some_and(|ours| ours <= fastest_peer / 2.0);
            row(
                &format!("ns added to a call around {inner}"),
                &cells,
                "half of the fastest",
                is_met,
            );
        }
    }
}

fn quotas() {
    for api in Api::ALL {
        for per_second in [20, 100] {
            let shares =
                Contender::COMPARED.map(|contender| quota::share(contender, api, per_second));
            let cells =
                shares.map(|(used, refused)| format!("{}; {}", percent(used), percent(refused)));
            let case = format!("{per_second}/s, {}: used; 429s", api.describe());
            let target = format!("90%; {:.0}%", api.target() * 100.0);
            row(&case, &cells, &target, shares[0].0 >= 0.9 && shares[0].1 < api.target());
        }
    }
}

fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}

fn row(case: &str, cells: &[String], target: &str, is_met: bool) {
    let cells = cells.join(" | ");
    println!("| {case} | {cells} | {target}, {} |", verdict(is_met));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_mend_a_flaky_service_and_spare_a_dead_one() {
        assert!(failures::failing(Contender::RetryLayer, 1.0).0 <= 1.02);
        assert!(failures::failing(Contender::ClientLayer, 1.0).0 <= 0.05);
        assert!(failures::failing(Contender::ClientLayer, 0.1).1 >= 0.995);
    }

    #[test]
    fn every_kind_of_quota_is_used_and_seldom_exceeded() {
        for api in Api::ALL {
            let (used, refused) = quota::share(Contender::ClientLayer, api, 50);
            assert!(used >= 0.9 && refused < api.target(), "{api:?}: {used}, {refused}");
        }
    }

    #[test]
    fn a_chain_sheds_as_one() {
        let run = chain::run(Contender::ClientLayer, 8);
        assert!(run.goodput >= 0.9 && run.critical >= 0.99, "{}, {}", run.goodput, run.critical);
    }
}
