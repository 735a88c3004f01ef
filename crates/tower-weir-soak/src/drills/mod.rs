//! Drills: stories of several steps, each with a key of its own, that are played over and over
//! during the faults. They involve both gateways, and the operators' commands.

mod blocks;
mod caller;
mod fleet;
mod reservations;

use std::cell::{Cell, RefCell};
use std::fmt;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;

pub(crate) use self::blocks::{BAN_AFTER, StandingBlock};
pub(crate) use self::fleet::{Fleet, REDIS_TIMEOUT};
pub(crate) use self::reservations::{ESTIMATE, QUOTA};
use crate::patience::eventually;
use crate::report::Report;

/// A drill that is under way waits an outage out. Long pauses let others begin within it.
const MAX_PAUSE: Duration = Duration::from_secs(4);
/// After the faults only a stall can excuse a drill, and only one that falls within it.
const MAX_EXTRA_ROUNDS: u32 = 100;

/// How a drill ended, other than with every promise kept.
enum Upset {
    /// A fault struck where the manual promises nothing exact.
    Excused,
    Broken(String),
}

type Verdict<T = ()> = Result<T, Upset>;

fn require(holds: bool, or_else: impl fmt::Display) -> Verdict {
    holds.then_some(()).ok_or_else(|| Upset::Broken(or_else.to_string()))
}

/// The first value that `poll` gives. It may give none for the length of an outage.
async fn wait_for<T>(what: &str, mut poll: impl AsyncFnMut() -> Option<T>) -> Verdict<T> {
    let mut value = None;
    eventually(async || {
        value = poll().await;
        value.is_some()
    })
    .await;
    value.ok_or_else(|| Upset::Broken(format!("waited in vain for {what}")))
}

#[derive(Clone, Copy)]
enum Drill {
    Reservations,
    Ban,
    Block,
}

impl Drill {
    const ALL: [Self; 3] = [Self::Reservations, Self::Ban, Self::Block];

    fn name(self) -> &'static str {
        match self {
            Self::Reservations => "reservations",
            Self::Ban => "ban",
            Self::Block => "block",
        }
    }

    /// How many play it side by side.
    fn players(self) -> usize {
        match self {
            Self::Reservations => 4,
            Self::Ban | Self::Block => 2,
        }
    }

    async fn play(self, fleet: &Fleet<'_>) -> Verdict {
        match self {
            Self::Reservations => reservations::settle_and_reset(fleet).await,
            Self::Ban => blocks::ban(fleet).await,
            Self::Block => blocks::block(fleet).await,
        }
    }
}

/// What became of one drill.
pub(crate) struct Tally {
    drill: Drill,
    kept: u64,
    excused: u64,
    broken: u64,
}

impl Tally {
    fn count(&mut self, verdict: Verdict) {
        match verdict {
            Ok(()) => self.kept += 1,
            Err(Upset::Excused) => self.excused += 1,
            Err(Upset::Broken(how)) => {
                self.broken += 1;
                if self.broken <= 5 {
                    println!("broken: {}: {how}", self.drill.name());
                }
            }
        }
    }

    pub(crate) fn check(&self, report: &mut Report) {
        let Self { drill, kept, excused, broken } = self;
        let counts = format!("{kept} kept, {excused} excused, {broken} broken");
        report.check(*broken == 0 && *kept > 0, format_args!("{} drills: {counts}", drill.name()));
    }
}

/// Repeats each drill until the faults are over. One that has been excused every time goes on.
pub(crate) async fn repeat(fleet: &Fleet<'_>, faults_are_over: &Cell<bool>) -> Vec<Tally> {
    let drills = Drill::ALL.map(async |drill| {
        let tally = RefCell::new(Tally { drill, kept: 0, excused: 0, broken: 0 });
        let players = (0..drill.players()).map(async |_| {
            while !faults_are_over.get() {
                let verdict = drill.play(fleet).await;
                tally.borrow_mut().count(verdict);
                sleep(MAX_PAUSE.mul_f64(fastrand::f64())).await;
            }
        });
        join_all(players).await;

        let mut tally = tally.into_inner();
        for _ in 0..MAX_EXTRA_ROUNDS {
            if tally.kept + tally.broken > 0 {
                break;
            }
            tally.count(drill.play(fleet).await);
        }
        tally
    });
    join_all(drills).await
}
