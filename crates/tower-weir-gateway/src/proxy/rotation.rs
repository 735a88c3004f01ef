//! Whose turn it is: round robin, without the upstreams that keep failing.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tower_weir::circuit_breaker::BreakerPermit;

use crate::upstream::Upstream;

pub(super) struct Rotation {
    upstreams: Vec<Arc<Upstream>>,
    turn: AtomicUsize,
}

/// An upstream for a try, with a permit unless its health is beside the point.
pub(super) type Pick<'a> = (&'a Arc<Upstream>, Option<BreakerPermit>);

/// The upstreams that a request has not been to.
pub(super) struct Others<'a> {
    upstreams: &'a [Arc<Upstream>],
    turns: Range<usize>,
    left_out: Vec<&'a Arc<Upstream>>,
}

impl Rotation {
    pub(super) fn new(upstreams: Vec<Arc<Upstream>>) -> Self {
        Self { upstreams, turn: AtomicUsize::new(0) }
    }

    /// An upstream that is alone is never left out.
    pub(super) fn watched(&self) -> &[Arc<Upstream>] {
        if self.upstreams.len() > 1 { &self.upstreams } else { &[] }
    }

    #[inline]
    pub(super) fn first(&self) -> (Pick<'_>, Others<'_>) {
        let mut others = Others { upstreams: &self.upstreams, turns: 0..0, left_out: Vec::new() };
        let count = self.watched().len();
        if count == 0 {
            return ((&self.upstreams[0], None), others);
        }
        let turn = self.turn.fetch_add(1, Relaxed) % count;
        others.turns = turn..turn + count;
        let Some(healthy) = others.next(false) else {
            // With all of them failing, the fault is more likely the requests'.
            others.left_out.reverse();
            others.left_out.pop();
            return ((&self.upstreams[turn], None), others);
        };
        // Or else the next in line would get the turns of those that are left out, too.
        if !others.left_out.is_empty() {
            self.turn.fetch_add(others.left_out.len(), Relaxed);
        }
        (healthy, others)
    }
}

impl<'a> Others<'a> {
    /// The next healthy one, or as a `last_resort` one that is left out.
    pub(super) fn next(&mut self, last_resort: bool) -> Option<Pick<'a>> {
        for turn in &mut self.turns {
            let upstream = &self.upstreams[turn % self.upstreams.len()];
            match upstream.health.try_acquire() {
                Ok(permit) => return Some((upstream, Some(permit))),
                Err(_) => self.left_out.push(upstream),
            }
        }
        self.left_out.pop_if(|_| last_resort).map(|upstream| (upstream, None))
    }
}
