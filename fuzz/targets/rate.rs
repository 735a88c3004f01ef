//! A rate reads back from its own text, and a limiter keeps to it.

#![no_main]

use libfuzzer_sys::fuzz_target;
use tower_weir_core::Clock;
use tower_weir_fuzz::block_on;
use tower_weir_rate::{ByteRate, Limit, Rate, RateLimiter};

fuzz_target!(|text: &str| {
    if let Ok(speed) = text.parse::<ByteRate>() {
        assert_eq!(speed.to_string().parse(), Ok(speed));
    }
    let parsed = text.parse::<Rate>().ok();
    assert_eq!(format!(" {} ", text.to_ascii_uppercase()).parse().ok(), parsed);
    let Some(rate) = parsed else { return };
    assert!(!rate.period().is_zero());
    assert_eq!(rate.to_string().parse(), Ok(rate));

    for limit in [Limit::token_bucket, Limit::fixed_window, Limit::sliding_window] {
        block_on(async { check_at_one_instant(limit(rate)) });
    }
});

fn check_at_one_instant(limit: Limit) {
    let Ok(limiter) = RateLimiter::builder(limit).clock(Clock::tokio()).build() else { return };
    let count = limit.rate().count();
    assert!(count == 0 || limiter.try_acquire(count).is_ok(), "{limit:?} admits too few");
    assert!(limiter.try_acquire(1).is_err(), "{limit:?} admits too many");
}
