//! One way to run a feature: at a size, admitting or refusing.

use std::pin::Pin;
use std::task::{Context, Poll};

use tower_weir::Clock;

use crate::traffic::Size;

/// What is special about running a feature.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    /// Requests come one after another.
    Plain,
    AdmitsOnly,
    RefusesOnly,
    /// A mock answers in the service's place, which is timed as a refusal is.
    Mocked,
    /// Many requests are in flight at once.
    Crowded,
    /// A crowd that waits for timers. In this process their time is paused, and so costs nothing.
    Delayed,
    /// A monitor watches, as one always does in the gateway.
    Watched,
}

impl Kind {
    /// Whether the feature has a case that admits, or one that refuses.
    pub(crate) fn has_case(self, admits: bool) -> bool {
        match self {
            Self::AdmitsOnly => admits,
            Self::RefusesOnly | Self::Mocked => !admits,
            _ => true,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Case {
    pub(crate) kind: Kind,
    pub(crate) size: Size,
    pub(crate) admits: bool,
    pub(crate) redis: &'static str,
}

impl Case {
    pub(crate) fn clock(self) -> Clock {
        if self.kind == Kind::Delayed { Clock::tokio() } else { Clock::system() }
    }

    pub(crate) fn in_flight(self) -> u64 {
        if matches!(self.kind, Kind::Crowded | Kind::Delayed) { self.size.crowd } else { 1 }
    }

    /// The work of a request that is admitted: in a crowd, it lets the others run once.
    pub(crate) fn holding<T, E>(self, granted: Result<T, E>) -> Holding<Result<T, E>> {
        Holding { must_yield: granted.is_ok() && self.in_flight() > 1, held: Some(granted) }
    }

    /// A large policy has prefixes on the feature's rules, and many other rules that do not match.
    pub(crate) fn policy(self, rules: &str) -> String {
        if self.size.routes == 1 || self.kind == Kind::Mocked {
            return rules.into();
        }
        let other = |n| format!("[[rate_limit]]\nprefix = '/other-{n}'\nrate = '100/s'\n");
        let others: String = (0..self.size.routes).map(other).collect();
        rules.replace("]]\n", "]]\nprefix = ['/api', '/shop.Stock']\n") + &others
    }

    /// One table for each path that is asked for, with these keys.
    pub(crate) fn for_each_route(self, table: &str, keys: &str) -> String {
        let table = |n| {
            format!("[[{table}]]\nprefix = ['/api/service-{n}', '/shop.Stock/Check{n}']\n{keys}\n")
        };
        (0..self.size.routes).map(table).collect()
    }
}

/// tokio's `yield_now` would also turn the runtime's driver, which costs more than a layer.
pub(crate) struct Holding<T> {
    held: Option<T>,
    must_yield: bool,
}

impl<T: Unpin> Future for Holding<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        if std::mem::take(&mut self.must_yield) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(self.held.take().expect("it is not polled after its end"))
    }
}
