//! What became of each visit, and the table that sums them up.

use std::time::Duration;

use crate::script::{Act, PATIENCE, Visitor};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Ending {
    Served,
    /// Told when to try again.
    Refused,
    Failed,
    GaveUp,
}

pub(crate) struct Visit {
    pub(crate) visitor: Visitor,
    pub(crate) act: &'static Act,
    pub(crate) ending: Ending,
    /// From when the visitor was due to arrive.
    pub(crate) waited: Duration,
    /// The requests that went to the shop.
    pub(crate) tries: u32,
    /// Whether the answer came from the cache.
    pub(crate) is_hit: bool,
}

/// A title, the visits that it is about, and its figure.
type Row = (&'static str, fn(&Visit) -> bool, fn(&[&Visit]) -> String);

const ROWS: [Row; 12] = [
    ("orders completed in time", |it| it.visitor == Visitor::Buyer, served),
    (
        "checkouts served while payments work",
        |it| it.visitor == Visitor::Buyer && it.act.payments_work,
        |all| share(all, Ending::Served),
    ),
    (
        "median wait to hear that payments are down",
        |it| it.visitor == Visitor::Buyer && !it.act.payments_work,
        |all| wait(all, 50),
    ),
    ("shoppers served", |it| it.visitor == Visitor::Shopper, |all| share(all, Ending::Served)),
    ("  how many from the cache", |it| it.visitor == Visitor::Shopper && it.is_hit, served),
    ("  how many from the database", |it| it.visitor == Visitor::Shopper && !it.is_hit, served),
    ("bots served", |it| it.visitor == Visitor::Bot, |all| share(all, Ending::Served)),
    (
        "parcel tracking served",
        |it| it.visitor == Visitor::Recipient,
        |all| share(all, Ending::Served),
    ),
    ("  its p99 wait", |it| it.visitor == Visitor::Recipient, |all| wait(all, 99)),
    (
        "people who gave up waiting",
        |it| it.visitor != Visitor::Bot,
        |all| share(all, Ending::GaveUp),
    ),
    (
        "p99 wait of those who were served",
        |it| it.visitor != Visitor::Bot && it.ending == Ending::Served,
        |all| wait(all, 99),
    ),
    ("requests to the shop for each person", |it| it.visitor != Visitor::Bot, mean_tries),
];

/// Prints a column for each run, under its title.
pub(crate) fn compare(runs: &[(&str, Vec<Visit>)]) {
    print!("\n{:44}", "During the sale");
    for (title, _) in runs {
        print!("{title:>14}");
    }
    for (title, is_about, figure) in ROWS {
        print!("\n  {title:42}");
        for (_, visits) in runs {
            let visits = visits.iter().filter(|it| it.act.is_sale() && is_about(it));
            print!("{:>14}", figure(&Vec::from_iter(visits)));
        }
    }
    println!();
}

fn count(visits: &[&Visit], ending: Ending) -> usize {
    visits.iter().filter(|visit| visit.ending == ending).count()
}

fn served(visits: &[&Visit]) -> String {
    count(visits, Ending::Served).to_string()
}

fn share(visits: &[&Visit], ending: Ending) -> String {
    format!("{:.1}%", 100.0 * count(visits, ending) as f64 / visits.len() as f64)
}

fn mean_tries(visits: &[&Visit]) -> String {
    let tries: u32 = visits.iter().map(|visit| visit.tries).sum();
    format!("{:.2}", f64::from(tries) / visits.len() as f64)
}

fn wait(visits: &[&Visit], percentile: usize) -> String {
    let mut waits: Vec<_> = visits.iter().map(|visit| visit.waited).collect();
    waits.sort_unstable();
    match waits.get(waits.len() * percentile / 100) {
        Some(&wait) if wait < PATIENCE => format!("{} ms", wait.as_millis()),
        Some(_) => format!("over {PATIENCE:?}"),
        None => "-".into(),
    }
}
