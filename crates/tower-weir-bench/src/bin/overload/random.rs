//! The contenders on services drawn at random.

use std::ops::Range;
use std::thread;

use tower_weir_bench::table;
use tower_weir_simulator::random::{Service, Summary};

use crate::contender::Contender;

const HEADING: &str = "layer | healthy unharmed: | overloaded protected: | goodput: | p90:";
const MAX_CALLS: usize = 40_000;
/// In real time, only services that end within this many seconds are run, this many at once.
const MAX_SECONDS: f64 = 30.0;
const AT_ONCE: usize = 50;

/// Prints each contender's summary and tower-weir's faults, and tells whether it met its targets.
pub(crate) fn in_virtual_time(seeds: Range<u64>) -> bool {
    let summarize = |contender: Contender| {
        let judge = |seed| {
            let service = Service::draw(seed, MAX_CALLS);
            let workload = service.workload();
            service.judge(&contender.run(&workload), || Contender::Nothing.run(&workload))
        };
        Summary(seeds.clone().filter_map(judge).collect())
    };
    let (ours, [nothing, fixed]) = thread::scope(|scope| {
        let others = scope.spawn(|| [Contender::Nothing, Contender::Fixed(100)].map(summarize));
        (summarize(Contender::Weir), others.join().expect("the run does not panic"))
    });
    for verdict in ours.0.iter().filter(|verdict| !verdict.faults.is_empty()) {
        println!("seed {}: {:.3?}", verdict.seed, verdict.faults);
    }
    table::start(HEADING);
    println!("| tower-weir | {ours} |\n| none | {nothing} |\n| a fixed limit of 100 | {fixed} |");
    ours.unharmed() >= 0.995
        && ours.protected() >= 0.92
        && ours.goodput() >= 0.96
        && ours.p90() <= 3.5
}

/// The same in real time, on the services that are short enough, with the adaptive peers.
pub(crate) fn beside_peers(seeds: Range<u64>) -> bool {
    let services = seeds.map(|seed| Service::draw(seed, MAX_CALLS / 4));
    let services: Vec<_> = services.filter(|service| service.end < MAX_SECONDS).collect();
    let summarize = |contender: Contender| {
        let mut summary = Summary::default();
        for services in services.chunks(AT_ONCE) {
            let workloads: Vec<_> = services.iter().map(Service::workload).collect();
            let runs = contender.run_in_real_time(&workloads);
            for ((service, workload), attempts) in services.iter().zip(&workloads).zip(runs) {
                summary.0.extend(service.judge(&attempts, || Contender::Nothing.run(workload)));
            }
        }
        summary
    };
    let [ours, little, gradient] = thread::scope(|scope| {
        [Contender::Weir, Contender::LittleLoadshedder, Contender::Gradient2]
            .map(|contender| scope.spawn(move || summarize(contender)))
            .map(|run| run.join().expect("the run does not panic"))
    });
    println!("{} services\n", ours.0.len());
    table::start(HEADING);
    println!(
        "| tower-weir | {ours} |\n| little-loadshedder | {little} |\n| Gradient2 | {gradient} |"
    );
    [little, gradient]
        .iter()
        .all(|it| ours.unharmed() >= it.unharmed() && ours.protected() > it.protected())
}
