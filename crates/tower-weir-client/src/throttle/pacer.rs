//! Resuming after a pause, when the server does not say what its quota is.
//!
//! The pacer works in *cycles*, each of which sends a *batch*: as many calls as the server
//! accepted per cycle before. A *probing* cycle then sends more, ever faster as in TCP's slow
//! start, until the server refuses again or the pacer is no longer needed. Each refusal costs a
//! pause, so while the batch proves right, more and more *quiet* cycles come between the probing
//! ones. They send the batch and wait for the next cycle.

use tower_weir_core::Nanos;

use super::SECOND;

/// A batch is spread over this share of its cycle, so that waiters do not arrive as a herd.
const BATCH_SPREAD: f64 = 0.1;
/// The longest gap between two calls of a batch, and between probes unless the server is far away.
const MAX_GAP: f64 = 0.05 * SECOND as f64;
/// Each probe shortens the gap to the next by this factor.
const GAP_FACTOR: f64 = 0.9;
/// Once probes are this close together, the server evidently has no limit that binds.
const MIN_GAP: f64 = 0.000_1 * SECOND as f64;
/// Quiet cycles send this share of the batch, which leaves room for jitter in the network.
const QUIET_SHARE: f64 = 0.98;
/// The bounds on a run of quiet cycles, in which a raised quota goes unnoticed.
const MIN_QUIET: Nanos = SECOND / 2;
const MAX_QUIET: Nanos = 16 * SECOND;
/// Timers fire up to this late. Calls may catch up by as much, or short gaps would lengthen.
const TIMER_SLACK: Nanos = 2_000_000;

/// A refusal that began a pause.
#[derive(Clone, Copy, Debug)]
pub(super) struct Refused {
    pub(super) wait: Nanos,
    pub(super) resumes_at: Nanos,
    /// How long the refusal took to arrive.
    pub(super) round_trip: Nanos,
    /// Whether the cause is a quota, which unlike an overload is the same from cycle to cycle.
    pub(super) is_quota: bool,
}

#[derive(Debug, Default)]
pub(super) struct Pacer {
    /// Calls accepted since the last pause, or while not pacing, in the present second.
    accepted: f64,
    cycle_start: Nanos,
    pacing: Option<Pacing>,
}

#[derive(Debug)]
struct Pacing {
    batch: f64,
    cycle_length: Nanos,
    /// The cycles that have ended since the last pause, and how many of them are to be quiet.
    cycles: u64,
    quiet_cycles: u64,
    /// What is left of this cycle's batch. A fraction carries over to the next cycle.
    credit: f64,
    probes: f64,
    probe_gap: f64,
    /// The gap after the first call, which tests whether the pause is really over.
    first_gap: Option<f64>,
    next_send: Nanos,
}

impl Pacer {
    pub(super) fn on_accepted(&mut self) {
        self.accepted += 1.0;
    }

    /// Starts a cycle at the end of a pause.
    pub(super) fn resume(&mut self, refused: Refused, now: Nanos) {
        let mut cycle_length = refused.resumes_at.saturating_sub(self.cycle_start).max(TIMER_SLACK);
        // A wait in whole seconds was rounded up, and so the true cycle is shorter.
        if refused.wait.is_multiple_of(SECOND) && cycle_length > SECOND {
            cycle_length -= cycle_length % SECOND;
        }
        let (batch, quiet_cycles) = match &self.pacing {
            Some(last) if refused.is_quota => {
                cycle_length = last.mean_cycle_length(cycle_length);
                last.next_plan(self.accepted, cycle_length)
            }
            _ => (self.accepted, 0),
        };
        let quiet_cycles = if batch > 0.0 { quiet_cycles.min(MAX_QUIET / cycle_length) } else { 0 };
        // Two round trips let the refusal of one probe arrive before the next is sent.
        let first_gap = refused.round_trip.saturating_mul(2).min(SECOND) as f64;
        self.pacing = Some(Pacing {
            batch,
            cycle_length,
            cycles: 0,
            quiet_cycles,
            credit: batch,
            probes: 0.0,
            probe_gap: (cycle_length as f64 / batch).min(MAX_GAP).max(first_gap),
            first_gap: Some(first_gap),
            next_send: now,
        });
        self.accepted = 0.0;
        self.cycle_start = now;
    }

    /// The earliest time for the next call.
    pub(super) fn next_send(&mut self, now: Nanos) -> Nanos {
        let Some(pacing) = &mut self.pacing else { return now };
        if pacing.is_probing() {
            return pacing.next_send;
        }
        let cycle_end = self.cycle_start + pacing.cycle_length;
        if now < cycle_end {
            return if pacing.credit < 1.0 { cycle_end } else { pacing.next_send };
        }
        self.cycle_start = cycle_end.max(now.saturating_sub(TIMER_SLACK));
        pacing.cycles += 1;
        pacing.credit = pacing.credit.fract() + pacing.batch * QUIET_SHARE;
        self.next_send(now)
    }

    pub(super) fn on_sent(&mut self, now: Nanos) {
        let Some(pacing) = &mut self.pacing else {
            if now.saturating_sub(self.cycle_start) > SECOND {
                self.accepted = 0.0;
                self.cycle_start = now;
            }
            return;
        };
        let gap = if pacing.credit >= 1.0 {
            pacing.credit -= 1.0;
            (BATCH_SPREAD * pacing.cycle_length as f64 / pacing.batch).min(MAX_GAP)
        } else {
            pacing.probes += 1.0;
            pacing.probe_gap *= GAP_FACTOR;
            pacing.probe_gap
        };
        let gap = gap.max(pacing.first_gap.take().unwrap_or(0.0));
        pacing.next_send = pacing.next_send.max(now.saturating_sub(TIMER_SLACK)) + gap as Nanos;
        if pacing.probes > pacing.batch && pacing.probe_gap < MIN_GAP {
            self.stop();
        }
    }

    pub(super) fn stop(&mut self) {
        self.pacing = None;
    }
}

impl Pacing {
    fn is_probing(&self) -> bool {
        self.cycles >= self.quiet_cycles
    }

    /// The mean over the cycles that have ended and the one that was just refused.
    fn mean_cycle_length(&self, refused_cycle: Nanos) -> Nanos {
        (self.cycle_length * self.cycles).saturating_add(refused_cycle) / (self.cycles + 1)
    }

    /// The next batch and number of quiet cycles, now that `accepted` calls have ended in a refusal.
    fn next_plan(&self, accepted: f64, cycle_length: Nanos) -> (f64, u64) {
        let per_cycle = accepted / (self.cycles + 1) as f64;
        let longer =
            |factor: u64| (self.quiet_cycles * factor).max(factor).max(MIN_QUIET / cycle_length);
        // Probes should find what the quiet cycles left unused, and little else.
        let expected_probes = (1.0 - QUIET_SHARE) * accepted + self.batch / 2.0 + 2.0;
        if self.probes == 0.0 {
            // The batch itself was too large.
            (per_cycle * QUIET_SHARE, longer(2))
        } else if self.probes > expected_probes {
            // The quota has grown, so measure it again.
            (per_cycle, 0)
        } else {
            (per_cycle, longer(4))
        }
    }
}
