//! What a server has said about when to call it. It reads no clock and does no I/O.

use std::time::Duration;

use tower_weir_core::{Nanos, Priority, Reason, Refusal, nanos};

use super::SECOND;
use super::adaptive::Adaptive;
use super::allowance::Allowance;
use super::in_flight::{CallRecord, InFlight};
use super::pacer::{Pacer, Refused};
use crate::fields::Quota;
use crate::verdict::Verdict;

/// The most quotas that are followed for one server.
const MAX_ALLOWANCES: usize = 16;
/// After a refusal, a quota that claims to refill is for this long taken to reset all at once.
const REFILL_DISTRUSTED_FOR: Nanos = 60 * SECOND;
/// What has been learned of a server is kept for this long after the last call to it.
const RETENTION: Nanos = 300 * SECOND;
/// The mean latency gives the newest sample one part in this many, as TCP's does (RFC 6298).
const LATENCY_SMOOTHING: Nanos = 8;

/// What the head of a response tells the throttle.
#[derive(Clone, Copy, Debug)]
pub(super) struct Feedback<'a> {
    pub(super) verdict: Verdict,
    pub(super) wait: Option<Duration>,
    pub(super) quotas: &'a [Quota<'a>],
}

/// Why a call may not go yet.
#[derive(Clone, Copy, Debug)]
pub(super) struct Hold {
    /// When to look again.
    pub(super) until: Nanos,
    /// The server has said that it takes no call before this. It is later than `until` if the
    /// server demands more than the longest wait.
    pub(super) not_before: Nanos,
    pub(super) reason: Reason,
}

impl Hold {
    pub(super) fn refusal(self, now: Nanos) -> Refusal {
        let wait = self.until.max(self.not_before).saturating_sub(now);
        Refusal::new(self.reason, Duration::from_nanos(wait))
    }
}

#[derive(Clone, Copy, Debug)]
struct Pause {
    hold: Hold,
    /// The highest priority that it holds back.
    priority: Priority,
    refused: Refused,
    /// Whether quota fields explain it. They will then pace the calls that follow.
    is_explained: bool,
}

#[derive(Debug, Default)]
pub(super) struct State {
    pause: Option<Pause>,
    allowances: Vec<Allowance>,
    pacer: Pacer,
    adaptive: Adaptive,
    in_flight: InFlight,
    latency: Nanos,
    last_sent: Nanos,
    last_accepted: Option<Nanos>,
    refill_distrusted_until: Nanos,
}

impl State {
    /// Whether adaptive throttling refuses a new call.
    pub(super) fn sheds(&mut self, priority: Priority, now: Nanos) -> bool {
        self.adaptive.refuses(priority, now)
    }

    /// What keeps a call from going now, if anything. No demand binds for more than `max_wait`.
    pub(super) fn hold(&mut self, priority: Priority, max_wait: Nanos, now: Nanos) -> Option<Hold> {
        if let Some(pause) = self.pause.take_if(|pause| now >= pause.hold.until) {
            if pause.is_explained {
                self.pacer.stop();
            } else {
                self.pacer.resume(pause.refused, now);
            }
        }
        if let Some(pause) = self.pause.filter(|pause| priority <= pause.priority) {
            return Some(pause.hold);
        }
        let reason = Reason::RateLimited;
        let of_quotas = self.allowances.iter().filter_map(|allowance| {
            let shortage = allowance.shortage(&self.in_flight, now)?;
            let expires_at = allowance.reported_at().saturating_add(max_wait.max(SECOND));
            // Past that, one call at a time may ask whether the demand still stands.
            let is_overdue = now >= expires_at && shortage.is_certain;
            let until =
                if now < expires_at { shortage.until.min(expires_at) } else { shortage.until };
            let not_before = if shortage.is_certain { shortage.until } else { now };
            (!is_overdue).then_some(Hold { until, not_before, reason })
        });
        of_quotas.max_by_key(|hold| (hold.not_before, hold.until)).or_else(|| {
            let until = self.pacer.next_send(now);
            (until > now).then_some(Hold { until, not_before: until, reason })
        })
    }

    pub(super) fn send(&mut self, priority: Priority, now: Nanos) -> CallRecord {
        self.last_sent = now;
        self.pacer.on_sent(now);
        self.in_flight.add(priority, now)
    }

    pub(super) fn in_flight(&self) -> impl Iterator<Item = CallRecord> {
        self.in_flight.iter()
    }

    /// Undoes a [`send`](Self::send).
    pub(super) fn withdraw(&mut self, call: CallRecord) {
        self.in_flight.remove(call);
    }

    /// The call ended with no word from the server.
    pub(super) fn on_silence(&mut self, call: CallRecord) {
        self.in_flight.remove(call);
        self.allowances.iter_mut().for_each(Allowance::charge);
    }

    pub(super) fn on_answer(
        &mut self,
        call: CallRecord,
        answer: Feedback<'_>,
        max_wait: Nanos,
        now: Nanos,
    ) {
        self.in_flight.remove(call);
        match (answer.verdict, answer.wait) {
            (Verdict::Served, _) => self.on_accepted(call, now),
            (Verdict::Shed, Some(_)) if self.is_serving_others(now) => {
                self.adaptive.on_refused(call.priority, now);
            }
            (Verdict::OverQuota | Verdict::Shed, Some(wait)) if !wait.is_zero() => {
                self.begin_pause(call, answer, nanos(wait), max_wait, now);
            }
            (Verdict::OverQuota | Verdict::Shed | Verdict::Unavailable, _) => {
                self.adaptive.on_refused(call.priority, now);
            }
            (Verdict::Transient | Verdict::Permanent, _) => {}
        }
        // The refusal of a call that left before any quota was known says nothing of the refill.
        let was_paced = self.allowances.iter().any(|allowance| allowance.has_paced(call));
        if answer.verdict == Verdict::OverQuota && was_paced {
            self.refill_distrusted_until = now + REFILL_DISTRUSTED_FOR;
        }
        self.follow_quotas(call, answer.quotas, now);
    }

    /// A server that sheds some calls and serves others is best kept busy. To pause would idle it.
    fn is_serving_others(&self, now: Nanos) -> bool {
        let recently = SECOND.max(2 * self.latency);
        self.in_flight.len() > 0 && self.last_accepted.is_some_and(|at| now < at + recently)
    }

    fn on_accepted(&mut self, call: CallRecord, now: Nanos) {
        let latency = now.saturating_sub(call.sent_at);
        self.latency =
            self.latency - self.latency / LATENCY_SMOOTHING + latency / LATENCY_SMOOTHING;
        self.last_accepted = Some(now);
        self.pacer.on_accepted();
        self.adaptive.on_accepted(call.priority, now);
        // This shows that the overloaded server is serving such calls after all.
        self.pause.take_if(|pause| !pause.refused.is_quota && call.priority <= pause.priority);
    }

    fn begin_pause(
        &mut self,
        call: CallRecord,
        answer: Feedback<'_>,
        wait: Nanos,
        max_wait: Nanos,
        now: Nanos,
    ) {
        let is_quota = answer.verdict == Verdict::OverQuota;
        let until = now.saturating_add(wait.min(max_wait.max(SECOND)));
        let reason = if is_quota { Reason::RateLimited } else { Reason::Overloaded };
        let round_trip = now.saturating_sub(call.sent_at);
        let mut pause = Pause {
            hold: Hold { until, not_before: now.saturating_add(wait), reason },
            // A quota binds every call. An overloaded server may still take more important ones.
            priority: if is_quota { Priority::Critical } else { call.priority },
            refused: Refused { wait, resumes_at: until, round_trip, is_quota },
            is_explained: is_quota && answer.quotas.iter().any(|quota| quota.remaining < 1.0),
        };
        if let Some(present) = self.pause {
            let priority = present.priority.max(pause.priority);
            let longer =
                if present.hold.not_before > pause.hold.not_before { present } else { pause };
            pause = Pause { priority, ..longer };
        }
        self.pause = Some(pause);
    }

    fn follow_quotas(&mut self, call: CallRecord, quotas: &[Quota<'_>], now: Nanos) {
        self.allowances.retain_mut(|allowance| {
            if quotas.iter().any(|quota| quota.name == &*allowance.name) {
                return true;
            }
            // The server has stopped reporting this quota.
            allowance.charge();
            !allowance.has_reset(now)
        });
        let next_call = self.in_flight.next_number();
        for quota in quotas {
            let known = self.allowances.iter().position(|known| &*known.name == quota.name);
            let index = known.unwrap_or(self.allowances.len());
            if known.is_none() && index < MAX_ALLOWANCES {
                self.allowances.push(Allowance::new(quota.name, next_call));
            }
            if let Some(allowance) = self.allowances.get_mut(index) {
                let refills = quota.refills && now >= self.refill_distrusted_until;
                allowance.report(&Quota { refills, ..*quota }, call, next_call, now);
            }
        }
    }

    /// How long the server usually takes over a call that it accepts.
    pub(super) fn latency(&self) -> Nanos {
        self.latency
    }

    /// When the present pause ends, if there is one.
    pub(super) fn paused_until(&self) -> Option<Nanos> {
        self.pause.map(|pause| pause.hold.until)
    }

    /// Whether there is nothing left that is worth remembering.
    pub(super) fn is_idle(&self, now: Nanos) -> bool {
        let last_used = self.last_sent.max(self.paused_until().unwrap_or(0));
        now.saturating_sub(last_used) > RETENTION
    }
}
