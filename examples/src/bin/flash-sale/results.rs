//! What became of each request, and the table that sums them up.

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
    /// From when the request was due to be sent.
    pub(crate) waited: Duration,
}

/// A title, the requests that it is about, and its figure.
type Row = (&'static str, fn(&Visit) -> bool, fn(&[&Visit]) -> String);

const ROWS: [Row; 7] = [
    ("orders completed in time", |it| it.visitor == Visitor::Buyer, served),
    (
        "checkouts served while payments work",
        |it| it.visitor == Visitor::Buyer && it.act.payments_work,
        |all| share(all, Ending::Served),
    ),
    (
        "ordinary shoppers served",
        |it| it.visitor == Visitor::Shopper,
        |all| share(all, Ending::Served),
    ),
    ("bots served", |it| it.visitor == Visitor::Bot, |all| share(all, Ending::Served)),
    (
        "people who gave up waiting",
        |it| it.visitor != Visitor::Bot,
        |all| share(all, Ending::GaveUp),
    ),
    ("p99 wait, refusals left out", |it| it.ending != Ending::Refused, |all| wait(all, 99)),
    (
        "median wait to hear that payments are down",
        |it| it.visitor == Visitor::Buyer && !it.act.payments_work,
        |all| wait(all, 50),
    ),
];

pub(crate) fn compare(unprotected: &[Visit], protected: &[Visit]) {
    println!("\n{:44} {:>12} {:>12}", "During the sale", "unprotected", "protected");
    for (title, is_about, figure) in ROWS {
        let [before, after] = [unprotected, protected].map(|visits| {
            figure(&visits.iter().filter(|it| it.act.is_sale() && is_about(it)).collect::<Vec<_>>())
        });
        println!("  {title:42} {before:>12} {after:>12}");
    }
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

fn wait(visits: &[&Visit], percentile: usize) -> String {
    let mut waits: Vec<_> = visits.iter().map(|visit| visit.waited).collect();
    waits.sort_unstable();
    match waits.get(waits.len() * percentile / 100) {
        Some(&wait) if wait < PATIENCE => format!("{} ms", wait.as_millis()),
        Some(_) => format!("over {PATIENCE:?}"),
        None => "-".into(),
    }
}
