//! The scenarios' results, as Markdown tables.

use std::thread;

use tower_weir_simulator::table::{SCENARIOS, Scenario, Score, Size, Target, USUAL};

use crate::contender::Contender;

const SEEDS: u64 = 10;

/// Prints every scenario at the usual size on one seed, and tells whether tower-weir met its targets.
pub(crate) fn compare() -> bool {
    let short: Vec<Scenario> =
        SCENARIOS.iter().copied().filter(|scenario| scenario.end <= 20.0).collect();
    // The peers go first, so that nothing else competes for the processor in real time.
    let peers = thread::scope(|scope| {
        let short = &short;
        [Contender::LittleLoadshedder, Contender::Gradient2]
            .map(|peer| scope.spawn(move || side_by_side(peer, short)))
            .map(|peer| peer.join().expect("the run does not panic"))
    });
    let limit = best_fixed_limit(&short);
    let fixed = format!("fixed limit of {limit}");
    let titles = ["tower-weir", "no layer", &fixed, "little-loadshedder", "Gradient2"];
    print(&titles, &short, |index, scenario| {
        let mut cells = vec![judged(run(Contender::Weir, scenario, USUAL, 1), scenario, USUAL)];
        let plain = [Contender::Nothing, Contender::Fixed(limit)]
            .map(|other| run(other, scenario, USUAL, 1));
        let others = plain.into_iter().chain(peers.iter().map(|scores| scores[index]));
        cells.extend(others.map(|score| (score.cell(scenario.target), true)));
        cells
    })
}

/// Prints the worst of ten seeds in the named scenarios, or all, and tells whether targets were met.
pub(crate) fn worst(sizes: &[Size], names: &[&str]) -> bool {
    let named = |scenario: &Scenario| names.is_empty() || names.contains(&scenario.name);
    let scenarios: Vec<Scenario> = SCENARIOS.iter().copied().filter(named).collect();
    if scenarios.len() < names.len() {
        let known: Vec<_> = SCENARIOS.iter().map(|scenario| scenario.name).collect();
        eprintln!("The scenarios are {}.", known.join(", "));
        return false;
    }
    let titles: Vec<_> = sizes.iter().map(|size| size.name).collect();
    print(&titles, &scenarios, |_, scenario| {
        let seeds = if scenario.end > 20.0 { 1 } else { SEEDS };
        let cell = |&size| judged(worst_of(seeds, scenario, size), scenario, size);
        sizes.iter().map(cell).collect()
    })
}

pub(crate) fn run(contender: Contender, scenario: &Scenario, size: Size, seed: u64) -> Score {
    Score::of(&contender.run(&scenario.workload(size, seed)), scenario, size)
}

/// tower-weir's worst on seeds 1 to `seeds`, in each respect.
fn worst_of(seeds: u64, scenario: &Scenario, size: Size) -> Score {
    let scores = (1..=seeds).map(|seed| run(Contender::Weir, scenario, size, seed));
    scores.reduce(Score::worst).expect("there is a seed")
}

fn side_by_side(peer: Contender, scenarios: &[Scenario]) -> Vec<Score> {
    let workloads: Vec<_> = scenarios.iter().map(|it| it.workload(USUAL, 1)).collect();
    let runs = peer.run_in_real_time(&workloads);
    runs.iter().zip(scenarios).map(|(attempts, it)| Score::of(attempts, it, USUAL)).collect()
}

/// The one limit with the most goodput over the overloads that have a target.
fn best_fixed_limit(scenarios: &[Scenario]) -> usize {
    let overloads =
        || scenarios.iter().filter(|scenario| matches!(scenario.target, Target::Overload(_)));
    let goodput = |limit| {
        overloads().map(|scenario| run(Contender::Fixed(limit), scenario, USUAL, 1).goodput).sum()
    };
    let totals = [16, 18, 20, 24, 32, 64].map(|limit| -> (f64, usize) { (goodput(limit), limit) });
    totals.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).expect("there are limits").1
}

fn judged(score: Score, scenario: &Scenario, size: Size) -> (String, bool) {
    (score.cell(scenario.target), score.meets(scenario.target_at(size)))
}

/// Prints a table of overloads and one of healthy servers, with missed targets in bold.
fn print(
    titles: &[&str],
    scenarios: &[Scenario],
    cells: impl Fn(usize, &Scenario) -> Vec<(String, bool)>,
) -> bool {
    let mut all_met = true;
    for (healthy, legend) in [
        (false, "Goodput, p99, and the share of favoured requests answered:"),
        (true, "Requests refused, and requests timed out:"),
    ] {
        println!("{legend}\n\n| scenario | {} |", titles.join(" | "));
        println!("|{}", " --- |".repeat(1 + titles.len()));
        for (index, scenario) in scenarios.iter().enumerate() {
            if healthy != (scenario.target == Target::NoneRefused) {
                continue;
            }
            print!("| {} |", scenario.name);
            for (cell, met) in cells(index, scenario) {
                all_met &= met;
                print!(" {} |", if met { cell } else { format!("**{cell}**") });
            }
            println!();
        }
        println!();
    }
    all_met
}
