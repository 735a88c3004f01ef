//! Thirty callers who share a quota, and call as fast as they are answered.

use std::time::{Duration, SystemTime};

use http::{Response, StatusCode};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt};
use tower_weir::{Clock, Fields, Limit, Rate, RateLimitLayer};

use crate::contender::{Contender, Server};
use crate::servers::{Counts, millis, response, server, simulate};

const CALLERS: usize = 30;
const SECONDS: u64 = 30;

/// How an API counts, and what it tells its callers. Each also sends `Retry-After` with a 429.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Api {
    IetfWindow,
    IetfBucket,
    GitHub,
    Discord,
    OpenAi,
    Anthropic,
    BareWindow,
    BareBucket,
}

impl Api {
    pub(crate) const ALL: [Self; 8] = [
        Self::IetfWindow,
        Self::IetfBucket,
        Self::GitHub,
        Self::Discord,
        Self::OpenAi,
        Self::Anthropic,
        Self::BareWindow,
        Self::BareBucket,
    ];

    pub(crate) fn describe(self) -> &'static str {
        match self {
            Self::IetfWindow => "IETF fields, a fixed window",
            Self::IetfBucket => "IETF fields, a token bucket",
            Self::GitHub => "GitHub's fields",
            Self::Discord => "Discord's fields",
            Self::OpenAi => "OpenAI's fields",
            Self::Anthropic => "Anthropic's fields",
            Self::BareWindow => "only Retry-After, a fixed window",
            Self::BareBucket => "only Retry-After, a token bucket",
        }
    }

    /// The greatest share of requests that may meet a 429.
    pub(crate) fn target(self) -> f64 {
        if matches!(self, Self::BareWindow | Self::BareBucket) { 0.1 } else { 0.02 }
    }

    fn is_bucket(self) -> bool {
        matches!(self, Self::IetfBucket | Self::OpenAi | Self::Anthropic | Self::BareBucket)
    }

    fn server(self, per_second: u64) -> Server {
        let fields = match self {
            Self::IetfWindow | Self::IetfBucket => Fields::Standard,
            Self::BareWindow | Self::BareBucket => Fields::None,
            _ => return self.vendors_server(per_second as f64),
        };
        let rate = Rate::per_second(per_second);
        let limit =
            if self.is_bucket() { Limit::token_bucket(rate) } else { Limit::fixed_window(rate) };
        let layer =
            RateLimitLayer::builder(limit).fields(fields).headers(true).clock(Clock::tokio());
        let app = server(|| (response(StatusCode::OK), millis(fastrand::u64(5..=15))));
        let limited = layer.build().expect("a valid limit").layer(app);
        Server::new(limited.map_response(|response| response.map(axum::body::Body::new)))
    }

    fn vendors_server(self, quota: f64) -> Server {
        let start = Instant::now();
        let left_and_when = Mutex::new((quota, 0.0_f64));
        server(move || {
            let now = start.elapsed().as_secs_f64();
            let (left, when) = &mut *left_and_when.lock();
            let refill = if self.is_bucket() { now - *when } else { now.floor() - when.floor() };
            *left = (*left + refill * quota).min(quota);
            *when = now;
            // The server's clock is years from the client's, which must then go by `Date`.
            let date = SystemTime::UNIX_EPOCH + Duration::from_secs_f64(1.6e9 + now);
            let mut response = Response::builder().header("date", httpdate::fmt_http_date(date));
            if *left >= 1.0 {
                *left -= 1.0;
            } else {
                response = response.status(429).header("retry-after", 1);
            }
            let reset = if self.is_bucket() { 1.0 - *left / quota } else { 1.0 - now.fract() };
            for (name, value) in self.fields(quota, left.floor(), date, reset) {
                response = response.header(name, value);
            }
            (
                response.body(Default::default()).expect("valid fields"),
                millis(fastrand::u64(5..=15)),
            )
        })
    }

    fn fields(
        self,
        limit: f64,
        remaining: f64,
        now: SystemTime,
        reset: f64,
    ) -> Vec<(String, String)> {
        let reset_at = now + Duration::from_secs_f64(reset);
        let unix =
            reset_at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs_f64();
        let (pattern, reset_text, extra) = match self {
            Self::GitHub => {
                ("x-ratelimit-*", format!("{unix:.0}"), Some(("resource", "core".into())))
            }
            Self::Discord => (
                "x-ratelimit-*",
                format!("{unix:.3}"),
                Some(("reset-after", format!("{reset:.3}"))),
            ),
            Self::OpenAi => ("x-ratelimit-*-requests", format!("{:.0}ms", reset * 1e3), None),
            _ => {
                let date = humantime::format_rfc3339_millis(reset_at).to_string();
                ("anthropic-ratelimit-requests-*", date, None)
            }
        };
        let usual = [
            ("limit", limit.to_string()),
            ("remaining", remaining.to_string()),
            ("reset", reset_text),
        ];
        usual
            .into_iter()
            .chain(extra)
            .map(|(name, value)| (pattern.replace('*', name), value))
            .collect()
    }
}

/// The share of the quota that is used, and the share of requests that meet a 429.
pub(crate) fn share(contender: Contender, api: Api, per_second: u64) -> (f64, f64) {
    simulate(async {
        let (counts, server) = Counts::around(api.server(per_second));
        let client = contender.client(server);
        let mut callers = JoinSet::new();
        for _ in 0..CALLERS {
            let client = client.clone();
            callers.spawn(async move {
                loop {
                    // A caller that is refused at once would otherwise never let time pass.
                    if !client().await.is_success() {
                        sleep(millis(10)).await;
                    }
                }
            });
        }
        sleep(Duration::from_secs(SECONDS) - millis(1)).await;
        // A bucket starts full.
        let offered = per_second * (SECONDS + u64::from(api.is_bucket()));
        (counts.served() / offered as f64, counts.over_quota() / counts.received())
    })
}
