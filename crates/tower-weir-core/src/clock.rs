//! The time that layers hand to their algorithms.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use tokio::runtime::Handle;

/// Nanoseconds: a span, or a time counted from a [`Clock`]'s start.
pub type Nanos = u64;

/// A duration in nanoseconds, saturating at 584 years.
#[inline]
pub fn nanos(duration: Duration) -> Nanos {
    duration.as_nanos().try_into().unwrap_or(Nanos::MAX)
}

/// A duration in seconds, rounded up.
pub fn whole_seconds(duration: Duration) -> u64 {
    duration.as_secs().saturating_add((duration.subsec_nanos() > 0).into())
}

/// A layer's source of time. Setting the system's date does not move it.
///
/// In a test, give builders [`Clock::tokio`], so that a day passes at once:
///
/// ```
/// # use std::time::Duration;
/// # use tower_weir_core::Clock;
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() {
/// let clock = Clock::tokio();
/// tokio::time::advance(Duration::from_secs(86_400)).await;
/// assert_eq!(Duration::from_nanos(clock.now()).as_secs(), 86_400);
/// # }
/// ```
#[derive(Clone)]
pub struct Clock(Kind);

#[derive(Clone)]
enum Kind {
    System(&'static Tsc),
    Virtual(Arc<Virtual<dyn Fn() -> Nanos + Send + Sync>>),
}

struct Virtual<F: ?Sized> {
    unix_start: Arc<AtomicU64>,
    now: F,
}

impl Clock {
    /// The default: the processor's time-stamp counter (TSC), corrected against the monotonic clock.
    pub fn system() -> Self {
        static TSC: LazyLock<Tsc> = LazyLock::new(|| Tsc::new(quanta::Clock::new()));
        Self(Kind::System(&TSC))
    }

    /// Follows tokio's time, paused or not. It starts at midnight UTC, so that tests repeat.
    pub fn tokio() -> Self {
        let runtime = Handle::try_current().ok();
        let start = tokio::time::Instant::now();
        let now = move || {
            // A thread outside the runtime, such as a monitor's, would read the real time.
            let _entered = runtime.as_ref().filter(|_| is_outside_tokio()).map(Handle::enter);
            nanos(start.elapsed())
        };
        Self(Kind::Virtual(Arc::new(Virtual { unix_start: Arc::default(), now })))
    }

    /// Reads Unix time from `source`. A step backward counts as no time.
    pub fn from_fn(source: impl Fn() -> Duration + Send + Sync + 'static) -> Self {
        let first_read = nanos(source());
        let last_read_and_elapsed = Mutex::new((first_read, 0));
        let unix_start = Arc::new(AtomicU64::new(first_read));
        let implied_start = unix_start.clone();
        let now = move || {
            let (last, elapsed): &mut (Nanos, Nanos) = &mut last_read_and_elapsed.lock();
            let read = nanos(source());
            *elapsed = elapsed.saturating_add(read.saturating_sub(*last));
            *last = read;
            implied_start.store(read.saturating_sub(*elapsed), Relaxed);
            *elapsed
        };
        Self(Kind::Virtual(Arc::new(Virtual { unix_start, now })))
    }

    /// The time since this clock's start. Two threads' readings may disagree by microseconds.
    #[inline]
    pub fn now(&self) -> Nanos {
        match &self.0 {
            Kind::System(counter) => counter.now(),
            Kind::Virtual(clock) => (clock.now)(),
        }
    }

    /// The Unix time at which this clock read zero, going by today's date. It changes when the date
    /// is set, or the machine wakes from a suspend.
    pub fn unix_start(&self) -> Nanos {
        match &self.0 {
            Kind::System(counter) => counter.unix_start(),
            Kind::Virtual(clock) => clock.unix_start.load(Relaxed),
        }
    }
}

impl Default for Clock {
    fn default() -> Self {
        Self::system()
    }
}

impl fmt::Debug for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            Kind::System(_) => "Clock::system()",
            Kind::Virtual(_) => "Clock(virtual)",
        })
    }
}

/// The TSC is quicker to read than `Instant`, but it drifts, and a suspend or a live migration can
/// make it jump. So a reading is used only within [`Self::RESYNC_AFTER`] of the last time that the two
/// were compared.
struct Tsc {
    source: quanta::Clock,
    /// Nanoseconds per tick, as a 32.32 fixed-point number.
    scale: u64,
    start: Instant,
    unix_start: AtomicU64,
    /// What to add to a reading. If this and `synced_at` are read out of step, `now` only resyncs
    /// early, so they need no ordering.
    correction: AtomicU64,
    synced_at: AtomicU64,
}

impl Tsc {
    const RESYNC_AFTER: Nanos = 100_000_000;
    /// Two readings further apart than this were interrupted.
    const MAX_READ_GAP: Nanos = 10_000;
    /// The date is never read at quite the same moment as the time, so a smaller change is ignored.
    const MIN_DATE_STEP: Nanos = 1_000_000_000;

    fn new(source: quanta::Clock) -> Self {
        let counter = Self {
            scale: source.delta_as_nanos(0, 1 << 32),
            source,
            start: Instant::now(),
            unix_start: AtomicU64::new(unix_now()),
            correction: AtomicU64::new(0),
            synced_at: AtomicU64::new(0),
        };
        counter.resync();
        counter
    }

    #[inline]
    fn now(&self) -> Nanos {
        let now = self.read().wrapping_add(self.correction.load(Relaxed));
        let since_sync = now.wrapping_sub(self.synced_at.load(Relaxed));
        if since_sync < Self::RESYNC_AFTER { now } else { self.resync() }
    }

    #[inline]
    fn read(&self) -> Nanos {
        ((u128::from(self.source.raw()) * u128::from(self.scale)) >> 32) as Nanos
    }

    fn unix_start(&self) -> Nanos {
        // For the resync, if one is due.
        self.now();
        self.unix_start.load(Relaxed)
    }

    #[cold]
    fn resync(&self) -> Nanos {
        let before = self.read();
        let now = nanos(self.start.elapsed());
        // A thread that was paused between the readings would record a wrong correction.
        if self.read().wrapping_sub(before) < Self::MAX_READ_GAP {
            self.correction.store(now.wrapping_sub(before), Relaxed);
            self.synced_at.store(now, Relaxed);
        }
        let unix_start = unix_now().saturating_sub(now);
        if unix_start.abs_diff(self.unix_start.load(Relaxed)) > Self::MIN_DATE_STEP {
            self.unix_start.store(unix_start, Relaxed);
        }
        now
    }
}

fn is_outside_tokio() -> bool {
    // The first test is only a shortcut: the second counts a reference that all threads share.
    tokio::task::try_id().is_none()
        && Handle::try_current().is_err_and(|error| error.is_missing_context())
}

fn unix_now() -> Nanos {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, nanos)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jump_of_the_processors_counter_does_not_move_the_clock() {
        let hour = Duration::from_secs(3600);
        let (source, mock) = quanta::Clock::mock();
        mock.increment(hour * 2);
        let counter = Tsc::new(source);
        mock.decrement(hour);
        assert!(counter.now() < nanos(hour / 2));
        mock.increment(hour * 5);
        assert!(counter.now() < nanos(hour / 2));
    }

    #[tokio::test(start_paused = true)]
    async fn paused_time_is_the_same_on_a_thread_outside_the_runtime() {
        let clock = Clock::tokio();
        tokio::time::advance(Duration::from_secs(60)).await;
        assert_eq!(std::thread::spawn(move || clock.now()).join().unwrap(), 60_000_000_000);
    }

    #[test]
    fn a_step_back_counts_as_no_time() {
        let seconds = Arc::new(AtomicU64::new(10));
        let source = seconds.clone();
        let clock = Clock::from_fn(move || Duration::from_secs(source.load(Relaxed)));
        let readings = [10, 5, 6].map(|second| {
            seconds.store(second, Relaxed);
            clock.now() / 1_000_000_000
        });
        assert_eq!(readings, [0, 0, 1]);
    }
}
