//! Bans, `weir block`, `weir unblock` and `weir top`. No fault excuses the loss of a block.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use axum::BoxError;
use serde_json::Value;
use tokio::time::sleep;

use super::caller::{Answer, Caller, entry_with};
use super::{Fleet, Upset, Verdict, require, wait_for};
use crate::gateway::Gateway;
use crate::patience::eventually;

pub(crate) const BAN_AFTER: u64 = 8;
/// A ban may come a few strikes late. If each gateway counted alone, it would take 15.
const STRIKES_TO_A_BAN: RangeInclusive<u64> = BAN_AFTER..=BAN_AFTER + 3;
const MAX_TURNS: usize = 80;

/// A block is tried for between one and six seconds.
const KNOCKS: RangeInclusive<u32> = 5..=30;
const BETWEEN_KNOCKS: Duration = Duration::from_millis(200);
/// `weir top` covers at least this long.
const TOP_MEMORY: Duration = Duration::from_secs(60);

/// A key that is over its limit goes to each gateway in turn, until one bans it.
pub(super) async fn ban(fleet: &Fleet<'_>) -> Verdict {
    let mut subject = Subject::new(fleet, "bans");
    let watch = fleet.watch();
    let mut strikes = 0;
    for (turn, index) in [0, 1].into_iter().cycle().enumerate() {
        watch.require_or_excuse(turn < MAX_TURNS, format!("no ban for {strikes} strikes"))?;
        strikes += u64::from(subject.knock(index).await? == Answer::RateLimited);
        // This waits out an outage, and follows the strike to Redis.
        let usage = subject.caller.operate(fleet.gateways[index], "usage", &[]).await?;
        if usage["blocked_for_seconds"].is_u64() {
            subject.hold_and_lift(&usage["fingerprint"], true).await?;
            break;
        }
    }
    let is_timely = STRIKES_TO_A_BAN.contains(&strikes);
    watch.require_or_excuse(is_timely, format!("banned after {strikes} strikes"))
}

/// An operator blocks a key on one gateway, and lifts the block on either.
pub(super) async fn block(fleet: &Fleet<'_>) -> Verdict {
    let mut subject = Subject::new(fleet, "blocks");
    subject.expect(Answer::Admitted, 1).await?;

    let index = fastrand::usize(..2);
    let block = subject.caller.operate(fleet.gateways[index], "block", &["--for", "6h"]).await?;
    let answer = subject.knock(index).await?;
    require(answer == Answer::Blocked, format_args!("{answer:?} where it was just blocked"))?;

    subject.hold_and_lift(&block["fingerprint"], false).await?;
    subject.expect(Answer::Admitted, *KNOCKS.start()).await
}

/// A key that is to be shut out, and how often each gateway has refused it.
struct Subject<'a> {
    fleet: &'a Fleet<'a>,
    caller: Caller,
    refusals: [u64; 2],
    since: Instant,
}

impl<'a> Subject<'a> {
    fn new(fleet: &'a Fleet<'a>, rule: &'static str) -> Self {
        Self { fleet, caller: Caller::new(rule), refusals: [0; 2], since: Instant::now() }
    }

    async fn knock(&mut self, index: usize) -> Verdict<Answer> {
        let answer = self.caller.knock(self.fleet.gateways[index]).await?;
        self.refusals[index] += u64::from(answer != Answer::Admitted);
        Ok(answer)
    }

    /// Both gateways must give this answer, so many times in a row.
    async fn expect(&mut self, expected: Answer, times: u32) -> Verdict {
        for _ in 0..times {
            for index in [0, 1] {
                let answer = self.knock(index).await?;
                require(answer == expected, format_args!("{answer:?} in place of {expected:?}"))?;
            }
            sleep(BETWEEN_KNOCKS).await;
        }
        Ok(())
    }

    /// A block that one gateway has must reach the other, hold on both, and be lifted on both.
    async fn hold_and_lift(&mut self, fingerprint: &Value, is_ban: bool) -> Verdict {
        self.wait_for_listing("the block to spread", fingerprint, is_ban.into()).await?;
        self.expect(Answer::Blocked, fastrand::u32(KNOCKS)).await?;
        for index in [0, 1] {
            self.check_top(index, fingerprint).await?;
        }
        self.caller.operate(self.fleet.either(), "unblock", &[]).await?;
        self.wait_for_listing("the block to be lifted", fingerprint, Value::Null).await
    }

    /// Waits until each gateway lists the key with this as its `ban`, or with `null` not at all.
    async fn wait_for_listing(&self, what: &str, fingerprint: &Value, ban: Value) -> Verdict {
        for gateway in self.fleet.gateways {
            let is_listed = async || {
                let top = self.caller.top(gateway).await?;
                (entry_with(&top["blocked"], "fingerprint", fingerprint)["ban"] == ban)
                    .then_some(())
            };
            wait_for(what, is_listed).await?;
        }
        Ok(())
    }

    /// A count of refusals is never too high, and too low by at most 0.1% of them all. A caller
    /// with 1% of them is listed.
    async fn check_top(&self, index: usize, fingerprint: &Value) -> Verdict {
        let gateway = self.fleet.gateways[index];
        let top = wait_for("weir top", async || self.caller.top(gateway).await).await?;
        let total = top["refusals"].as_u64().unwrap_or(0);
        let listed = entry_with(&top["refused"], "fingerprint", fingerprint)["count"].as_u64();
        let refusals = self.refusals[index];
        let may_have_forgotten = self.since.elapsed() >= TOP_MEMORY;
        let is_right = match listed {
            Some(count) if count > refusals => false,
            Some(count) => may_have_forgotten || count + total / 1_000 >= refusals,
            None => may_have_forgotten || refusals * 100 < total,
        };
        require(is_right, format_args!("weir top has {listed:?} of {refusals} refusals"))
    }
}

/// A block that is made before the faults, and never lifted.
pub(crate) struct StandingBlock(Caller);

impl StandingBlock {
    pub(crate) async fn make(gateway: &Gateway) -> Result<Self, BoxError> {
        let caller = Caller::new("blocks");
        match caller.operate(gateway, "block", &["--for", "300d"]).await {
            Ok(_) => Ok(Self(caller)),
            Err(Upset::Broken(_) | Upset::Excused) => Err("weir block failed".into()),
        }
    }

    /// A new gateway can only learn of it from Redis, where the others must have written it back.
    pub(crate) async fn reaches(&self, newcomer: &Gateway) -> bool {
        eventually(async || matches!(self.0.knock(newcomer).await, Ok(Answer::Blocked))).await
    }
}
