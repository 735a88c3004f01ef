//! Draws how each algorithm treats the same bursty traffic, as SVG on standard output.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tower_weir::{Clock, Limit, Rate, RateLimiter};

const SECONDS: f64 = 9.0;
const LEFT: f64 = 170.0;
const PER_SECOND: f64 = 76.0;
const ROW: f64 = 74.0;
/// Requests within this many seconds are stacked in one column.
const COLUMN: f64 = 0.1;

const SERVED: &str = "#1b7837";
const DELAYED: &str = "#2166ac";
const REFUSED: &str = "#d6604d";

/// Milliseconds: a burst across the edge of a second, light traffic, then a flood.
fn arrivals() -> Vec<u64> {
    let burst = (0..16).map(|n| 1_800 + 25 * n);
    let light = (0..3).map(|n| 3_700 + 400 * n);
    burst.chain(light).chain((0..30).map(|n| 5_500 + 80 * n)).collect()
}

/// When each request left the limiter, in seconds, and its colour.
async fn fates(limit: Limit, longest_wait: Duration) -> Vec<(f64, &'static str)> {
    let limiter = RateLimiter::builder(limit).clock(Clock::tokio()).build().unwrap();
    let start = Instant::now();
    let mut requests = tokio::task::JoinSet::new();
    for arrival in arrivals().into_iter().map(Duration::from_millis) {
        let limiter = limiter.clone();
        requests.spawn(async move {
            sleep(arrival).await;
            let colour = match limiter.acquire(1, longest_wait).await {
                Ok(_) if start.elapsed() == arrival => SERVED,
                Ok(_) => DELAYED,
                Err(_) => REFUSED,
            };
            (start.elapsed().as_secs_f64(), colour)
        });
    }
    requests.join_all().await
}

fn x(seconds: f64) -> f64 {
    LEFT + seconds * PER_SECOND
}

/// Served requests stack above the row's line, and refused ones below.
fn draw_row(row: usize, name: &str, marks: &[(f64, &str)]) {
    let y = 72.0 + row as f64 * ROW;
    let count = marks.iter().filter(|(_, colour)| *colour != REFUSED).count();
    println!(r#"<text x="12" y="{}" font-weight="bold">{name}</text>"#, y - 2.0);
    println!(r#"<text x="12" y="{}">{count} requests</text>"#, y + 14.0);
    println!(r##"<path d="M{} {y}H{}" stroke="#999"/>"##, x(0.0), x(SECONDS));
    let mut stacks = std::collections::HashMap::new();
    for &(at, colour) in marks {
        let (column, below) = ((at / COLUMN + 1e-6).floor(), colour == REFUSED);
        let height = stacks.entry((column as u32, below)).or_insert(-2.0);
        *height += 7.0;
        let (cx, cy) = (x((column + 0.5) * COLUMN), if below { y + *height } else { y - *height });
        println!(r#"<circle cx="{cx:.1}" cy="{cy}" r="3" fill="{colour}"/>"#);
    }
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() {
    let (rate, second, none) = (Rate::per_second(5), Duration::from_secs(1), Duration::ZERO);
    let rows = [
        ("Token bucket", Limit::token_bucket(rate), none),
        ("Fixed window", Limit::fixed_window(rate), none),
        ("Sliding window", Limit::sliding_window(rate), none),
        ("Leaky bucket", Limit::leaky_bucket(rate), second),
        ("Smooth bursty", Limit::smooth_bursty(rate, second), second),
        ("Smooth warm-up", Limit::smooth_warm_up(rate, 3 * second), second),
    ];
    let (width, height) = (x(SECONDS) + 24.0, 62.0 + ROW * (rows.len() + 1) as f64);
    println!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13">"#
    );
    println!(r#"<rect width="{width}" height="{height}" fill="white"/>"#);
    println!(
        r#"<text x="{LEFT}" y="20">Each limit is 5 a second. <tspan fill="{SERVED}">● served at once</tspan> <tspan fill="{DELAYED}">● served after a wait of up to 1 s</tspan> <tspan fill="{REFUSED}">● refused</tspan></text>"#
    );
    for second in 0..=SECONDS as u32 {
        let x = x(second.into());
        println!(r##"<path d="M{x} 34V{}" stroke="#e5e5e5"/>"##, height - 26.0);
        println!(r#"<text x="{x}" y="{}" text-anchor="middle">{second} s</text>"#, height - 10.0);
    }
    let offered: Vec<_> = arrivals().iter().map(|&at| (at as f64 / 1e3, "#555")).collect();
    draw_row(0, "Offered", &offered);
    for (row, (name, limit, longest_wait)) in rows.into_iter().enumerate() {
        draw_row(row + 1, name, &fates(limit, longest_wait).await);
    }
    println!("</svg>");
}
