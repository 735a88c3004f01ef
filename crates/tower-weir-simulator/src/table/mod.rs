//! Named scenarios: one route on one instance, and one thing that happens to it.

mod scenario;
mod score;
mod traffic;

pub use self::scenario::{Backend, SCENARIOS, SIZES, Scenario, Size, Target, USUAL, step};
pub use self::score::Score;
