//! Who comes to the shop, and when.

use std::time::Duration;

use crate::backends::CAPACITY;
use crate::storefront::TRIES;

/// How long anyone waits for an answer.
pub(crate) const PATIENCE: Duration = Duration::from_millis(1_500);
pub(crate) const BOTS: u32 = 5;
/// Half of all interest is in the first few items, so those are mostly in the cache.
pub(crate) const BESTSELLERS: u32 = 10;
pub(crate) const ITEMS: u32 = 100_000;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Visitor {
    /// Checks out.
    Buyer,
    /// Looks at an item.
    Shopper,
    /// Asks after an earlier order's parcel, and cares nothing for the sale.
    Recipient,
    /// Looks at items over and over, and does not go through the storefront.
    Bot,
}

/// Visits a second.
type Crowd = &'static [(Visitor, u32)];

const USUAL: Crowd = &[(Visitor::Buyer, 10), (Visitor::Shopper, 70), (Visitor::Recipient, 20)];
const RUSH: Crowd =
    &[(Visitor::Buyer, 30), (Visitor::Shopper, 350), (Visitor::Recipient, 20), (Visitor::Bot, 200)];

pub(crate) struct Act {
    pub(crate) title: &'static str,
    pub(crate) seconds: u32,
    pub(crate) crowd: Crowd,
    pub(crate) payments_work: bool,
}

pub(crate) static ACTS: [Act; 5] = [
    Act { title: "a usual day", seconds: 2, crowd: USUAL, payments_work: true },
    Act { title: "the sale opens", seconds: 6, crowd: RUSH, payments_work: true },
    Act { title: "payments die", seconds: 3, crowd: RUSH, payments_work: false },
    Act { title: "payments return", seconds: 4, crowd: RUSH, payments_work: true },
    Act { title: "the crowd leaves", seconds: 2, crowd: USUAL, payments_work: true },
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
    println!("The sale brings {rush} visits a second, a third of them from {BOTS} bots.");
    println!("People come through a storefront, which tries each call up to {TRIES} times.");
    println!("Everyone gives up after {PATIENCE:?}. The same crowd comes three times.");
}
