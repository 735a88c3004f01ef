//! Who comes to the shop, and when.

use std::time::Duration;

use crate::backends::CAPACITY;

/// How long anyone waits for an answer.
pub(crate) const PATIENCE: Duration = Duration::from_secs(1);
pub(crate) const BOTS: u32 = 5;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Visitor {
    /// Checks out.
    Buyer,
    /// Looks at the item.
    Shopper,
    /// Looks at the item, over and over.
    Bot,
}

/// Requests a second.
type Crowd = &'static [(Visitor, u32)];

const USUAL: Crowd = &[(Visitor::Buyer, 10), (Visitor::Shopper, 90)];
const RUSH: Crowd = &[(Visitor::Buyer, 80), (Visitor::Shopper, 920), (Visitor::Bot, 1_000)];

pub(crate) struct Act {
    pub(crate) title: &'static str,
    pub(crate) seconds: u32,
    pub(crate) crowd: Crowd,
    pub(crate) payments_work: bool,
}

pub(crate) static ACTS: [Act; 5] = [
    Act { title: "a usual day", seconds: 3, crowd: USUAL, payments_work: true },
    Act { title: "the sale opens", seconds: 7, crowd: RUSH, payments_work: true },
    Act { title: "payments die", seconds: 4, crowd: RUSH, payments_work: false },
    Act { title: "payments return", seconds: 6, crowd: RUSH, payments_work: true },
    Act { title: "the crowd leaves", seconds: 3, crowd: USUAL, payments_work: true },
];

impl Act {
    pub(crate) fn is_sale(&self) -> bool {
        self.crowd == RUSH
    }
}

pub(crate) fn introduce() {
    let rush: u32 = RUSH.iter().map(|(_, per_second)| per_second).sum();
    println!(
        "A shop (axum) asks its stock service (tonic), which can answer {CAPACITY} times a second."
    );
    println!("The sale brings {rush} requests a second, half of them from {BOTS} bots.");
    println!("Everyone gives up after {PATIENCE:?}. The same crowd comes twice.");
}
