//! Estimates that are settled later, `weir usage` and `weir reset`.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use tokio::time::sleep;

use super::caller::Caller;
use super::{Fleet, REDIS_TIMEOUT, Upset, Verdict, require, wait_for};
use crate::gateway::Gateway;

pub(super) const RULE: &str = "metered";
/// It refuses nothing, and forgets nothing within a drill.
pub(crate) const QUOTA: &str = "1000000/day";
pub(crate) const ESTIMATE: u64 = 10;

/// Settlements reach Redis in the background, so a wrong usage is read this often before it counts.
const READINGS: u32 = 5;
const BETWEEN_READINGS: Duration = Duration::from_millis(250);

/// What one piece of work must come to in Redis.
struct Charge {
    /// `None` if Redis may have been late, or the caller cannot tell how the work ended.
    exact: Option<u64>,
    /// Its estimate or its true cost, since nothing is charged twice.
    at_most: u64,
}

/// Both gateways and the job charge one key at once. Its usage must come to the true costs, even
/// if they were charged during an outage, and to nothing after a reset.
pub(super) async fn settle_and_reset(fleet: &Fleet<'_>) -> Verdict {
    let caller = Caller::new(RULE);
    let watch = fleet.watch();
    let requests = fleet.gateways.repeat(3).into_iter().map(|gateway| request(&caller, gateway));
    let jobs = (0..2).map(|_| job(&caller, fleet));
    let (requests, jobs) = tokio::try_join!(try_join_all(requests), try_join_all(jobs))?;
    let charges = || requests.iter().chain(&jobs);
    let exact: Option<u64> = charges().map(|charge| charge.exact).sum();
    let at_most: u64 = charges().map(|charge| charge.at_most).sum();

    let used = usage(&caller, fleet, exact).await?;
    let is_bounded = used.iter().all(|&used| used <= at_most);
    require(is_bounded, format_args!("{used:?} used, of {at_most} at the most"))?;
    let exact = exact.ok_or(Upset::Excused)?;
    watch.require_or_excuse(used == [exact; 3], format!("{used:?} used, for costs of {exact}"))?;

    caller.operate(fleet.either(), "reset", &[]).await?;
    let used = usage(&caller, fleet, Some(0)).await?;
    watch.require_or_excuse(used == [0; 3], format!("{used:?} used after a reset"))
}

/// The upstream works for a while, and gives the true cost in a trailer.
async fn request(caller: &Caller, gateway: &Gateway) -> Verdict<Charge> {
    let cost = true_cost();
    let sent = Instant::now();
    let response = caller.get(gateway, &format!("/metered/{cost}")).await?;
    let exact = match response.map(|response| response.status().as_u16()) {
        _ if sent.elapsed() >= REDIS_TIMEOUT => None,
        Some(200) => Some(cost),
        Some(502 | 504) => Some(ESTIMATE),
        Some(status) => return Err(Upset::Broken(format!("the status was {status}"))),
        None => None,
    };
    Ok(Charge { exact, at_most: cost.max(ESTIMATE) })
}

/// One reservation in four is dropped unsettled, and keeps its estimate.
async fn job(caller: &Caller, fleet: &Fleet<'_>) -> Verdict<Charge> {
    let asked = Instant::now();
    let reservation = fleet.job.reserve(caller.key.as_str(), ESTIMATE).await;
    let reservation = reservation.map_err(|refusal| Upset::Broken(refusal.to_string()))?;
    let was_prompt = asked.elapsed() < REDIS_TIMEOUT;
    sleep(Duration::from_millis(fastrand::u64(..500))).await;
    let cost = (fastrand::u8(..4) > 0).then(true_cost);
    if let Some(cost) = cost {
        reservation.settle(cost);
    }
    let cost = cost.unwrap_or(ESTIMATE);
    Ok(Charge { exact: was_prompt.then_some(cost), at_most: cost.max(ESTIMATE) })
}

fn true_cost() -> u64 {
    fastrand::u64(..=2 * ESTIMATE)
}

/// What each instance reads from Redis. An instance sends what it owes before it reads.
async fn usage(caller: &Caller, fleet: &Fleet<'_>, expected: Option<u64>) -> Verdict<[u64; 3]> {
    let of_gateway = async |gateway| {
        let usage = caller.operate(gateway, "usage", &[]).await?;
        let used = usage["limits"][0]["used"].as_u64();
        used.ok_or_else(|| Upset::Broken(format!("weir usage printed {usage}")))
    };
    let of_job = async || Some(fleet.job.usage(caller.key.as_str()).await.ok()?.first()?.used);
    let [first, second] = fleet.gateways;
    let read = async || {
        let of_job = wait_for("the job's usage", &of_job).await?;
        Ok([of_job, of_gateway(first).await?, of_gateway(second).await?])
    };

    let mut used = read().await?;
    for _ in 1..READINGS {
        if expected.is_none_or(|expected| used == [expected; 3]) {
            break;
        }
        sleep(BETWEEN_READINGS).await;
        used = read().await?;
    }
    Ok(used)
}
