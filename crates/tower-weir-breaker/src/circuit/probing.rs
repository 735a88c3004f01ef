//! Who is refused while a circuit is not closed, and whose calls are its probes.
//!
//! No one caller may decide the probes of a circuit that is open for everyone. So each caller has
//! one of them at a time, and a caller whose probe fails or is abandoned is isolated: from then on
//! its failures count against it alone.

use tower_weir_core::key::KeyId;
use tower_weir_core::{BreakerState, Nanos};

use super::callers::{SAMPLE_SIZE, Vote};
use super::recovery::Recovery;
use super::{Circuit, Counts, Rejection, Watched};
use crate::BreakerRules;

const PROBES_TAKEN: Rejection =
    Rejection { retry_after: 1_000_000_000, why: "it is half-open, and its probes are taken" };

impl Circuit {
    pub(super) fn recovery(&self, target: KeyId) -> Option<&Recovery> {
        self.recoveries.iter().find(|recovery| recovery.target == target)
    }

    fn recovery_mut(&mut self, target: KeyId) -> Option<&mut Recovery> {
        self.recoveries.iter_mut().find(|recovery| recovery.target == target)
    }

    /// Starts refusing `target`. Past the bound, the caller that was isolated first is let go.
    pub(super) fn open_for(&mut self, target: KeyId, now: Nanos) {
        self.recoveries.retain(|recovery| recovery.target != target);
        if self.isolated_callers() >= SAMPLE_SIZE {
            let first = self.recoveries.iter().position(|each| each.target != KeyId::EVERYONE);
            self.recoveries.remove(first.unwrap_or(0));
        }
        self.recoveries.push(Recovery::new(target, now));
    }

    /// Refuses a call, or makes it a probe and gives the target of the recovery that it is for.
    /// Gives `None` if the circuit is closed for this caller.
    pub(super) fn try_probe(
        &mut self,
        rules: &BreakerRules,
        now: Nanos,
        caller: KeyId,
    ) -> Result<Option<KeyId>, Rejection> {
        self.recoveries.retain(|recovery| {
            [KeyId::EVERYONE, caller].contains(&recovery.target)
                || !recovery.is_forgotten(rules, now)
        });
        let mut own = caller;
        // A call made by hand has no caller, and meets the state that operators see.
        if caller == KeyId::EVERYONE
            && self.recovery(caller).is_none()
            && self.state(rules) != BreakerState::Closed
        {
            own = self.recoveries.last().map_or(caller, |latest| latest.target);
        }
        let mut probe_for = None;
        for (target, why) in [(KeyId::EVERYONE, "it is open"), (own, "it is open for this caller")]
        {
            if let Some(recovery) = self.recovery_mut(target) {
                let half_open = recovery.try_half_open(rules, now);
                half_open.map_err(|retry_after| Rejection { retry_after, why })?;
                probe_for = Some(target);
            }
        }
        let Some(target) = probe_for else { return Ok(None) };

        let probes = || self.watched.iter().filter(|call| call.probe_for == probe_for);
        let has_its_turn = target != own && probes().any(|probe| probe.caller == caller);
        let is_recent =
            |probe: &&Watched| now.saturating_sub(probe.timing.started) < rules.probe_timeout();
        if has_its_turn || probes().filter(is_recent).count() >= rules.probes as usize {
            return Err(PROBES_TAKEN);
        }
        Ok(probe_for)
    }

    pub(super) fn count_probe(
        &mut self,
        rules: &BreakerRules,
        now: Nanos,
        probe: &Watched,
        counts: Counts,
    ) {
        let Some(target) = probe.probe_for.filter(|&it| self.recovery(it).is_some()) else {
            return;
        };
        let failing = !counts.is_clean();
        self.callers.record(Vote { caller: probe.caller, at: now, failing });
        // With nobody else to ask, the caller's word is taken.
        let has_others = self
            .callers
            .votes()
            .iter()
            .any(|vote| ![probe.caller, KeyId::EVERYONE].contains(&vote.caller));
        if failing
            && has_others
            && self.isolate_prober(now, probe)
            && self.recovery_mut(target).is_some_and(Recovery::excuse_one)
        {
            return;
        }
        self.advance(rules, now, target, failing);
        // An isolated caller's success shows that the service is back, as anyone's does.
        if !failing && target != KeyId::EVERYONE {
            self.advance(rules, now, KeyId::EVERYONE, false);
        }
    }

    /// Isolates a probe's caller, if it is known and was probing for everyone.
    pub(super) fn isolate_prober(&mut self, now: Nanos, probe: &Watched) -> bool {
        let isolates = probe.probe_for == Some(KeyId::EVERYONE) && probe.caller != KeyId::EVERYONE;
        if isolates {
            self.open_for(probe.caller, now);
        }
        isolates
    }

    fn advance(&mut self, rules: &BreakerRules, now: Nanos, target: KeyId, failed: bool) {
        let Some(recovery) = self.recovery_mut(target) else { return };
        match recovery.count(rules, now, failed) {
            BreakerState::HalfOpen => return,
            BreakerState::Open => {}
            // Callers that were isolated during an outage were most likely not at fault.
            BreakerState::Closed if target == KeyId::EVERYONE => self.reset(),
            BreakerState::Closed => self.recoveries.retain(|each| each.target != target),
        }
        self.watched.retain(|call| call.probe_for != Some(target));
    }
}
