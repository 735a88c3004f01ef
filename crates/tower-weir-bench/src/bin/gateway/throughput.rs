//! Requests per CPU-second under wrk, in rounds that alternate between the proxies.

use std::path::Path;

use tower_weir_bench::server::Server;
use tower_weir_bench::timing::median;
use tower_weir_bench::{Result, wrk};

use crate::contenders::{self, Limit};
use crate::{Target, compare};

const BROWSER_HEADERS: &str = "wrk.headers = {
    ['User-Agent'] = 'Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 Chrome/140.0.0.0 Safari/537.36',
    ['Accept'] = 'text/html,application/xhtml+xml,application/xml;q=0.9,image/webp,*/*;q=0.8',
    ['Accept-Encoding'] = 'gzip, deflate, br',
    ['Accept-Language'] = 'en-GB,en;q=0.9',
    ['Connection'] = 'keep-alive',
    ['Cookie'] = 'theme=dark; session=5f2b8c1e9a7d4f03b6e1c2d3a4f5b6c7',
    ['Referer'] = 'https://shop.example/basket',
    ['Sec-Fetch-Dest'] = 'document',
    ['Sec-Fetch-Mode'] = 'navigate',
    ['Sec-Fetch-Site'] = 'same-origin',
}";

struct Load {
    limit: Limit,
    path: &'static str,
    script: &'static str,
    connections: u32,
    rounds: usize,
    seconds: u32,
}

const SMALL: Load = Load {
    limit: Limit::NeverReached,
    path: "/small",
    script: "",
    connections: 64,
    rounds: 7,
    seconds: 1,
};

/// Each figure is weir's, then nginx's.
struct Measured {
    rates: [f64; 2],
    p99_millis: [f64; 2],
    peak_megabytes: [f64; 2],
}

pub(crate) fn small(weir: &Path) -> Result<bool> {
    let Measured { rates, p99_millis, .. } = SMALL.measure(weir)?;
    Ok(compare("small bodies, requests per CPU-second", rates, "", Target::AtLeast(1.0))
        & compare("the same, p99", p99_millis, " ms", Target::AtMost(1.0)))
}

pub(crate) fn browser(weir: &Path) -> Result<bool> {
    let rates = Load { script: BROWSER_HEADERS, ..SMALL }.measure(weir)?.rates;
    Ok(compare("a browser's ten headers, requests per CPU-second", rates, "", Target::AtLeast(1.0)))
}

pub(crate) fn refusals(weir: &Path) -> Result<bool> {
    let rates = Load { limit: Limit::Exhausted, ..SMALL }.measure(weir)?.rates;
    Ok(compare("refusals per CPU-second", rates, "", Target::AtLeast(1.1)))
}

pub(crate) fn large(weir: &Path) -> Result<bool> {
    Load { path: "/large", rounds: 3, ..SMALL }.with_memory(weir, "1 MB bodies")
}

pub(crate) fn busy(weir: &Path) -> Result<bool> {
    let load = Load { connections: 5000, rounds: 1, seconds: 4, ..SMALL };
    load.with_memory(weir, "5,000 connections, all busy")
}

impl Load {
    fn with_memory(&self, weir: &Path, case: &str) -> Result<bool> {
        let Measured { rates, peak_megabytes, .. } = self.measure(weir)?;
        Ok(compare(&format!("{case}, requests per CPU-second"), rates, "", Target::None)
            & compare("the same, peak memory", peak_megabytes, " MB", Target::None))
    }

    fn measure(&self, weir: &Path) -> Result<Measured> {
        let upstream = contenders::upstream()?;
        let proxies = contenders::proxies(weir, upstream.address, self.limit)?;
        let (mut rates, mut p99s) = ([vec![], vec![]], [vec![], vec![]]);
        for _ in 0..self.rounds {
            for (index, proxy) in proxies.iter().enumerate() {
                let before = proxy.cpu_seconds()?;
                let run = self.run(proxy)?;
                rates[index].push(run.responses / (proxy.cpu_seconds()? - before));
                p99s[index].push(run.p99_millis);
            }
        }
        Ok(Measured {
            rates: rates.map(median),
            p99_millis: p99s.map(median),
            peak_megabytes: [proxies[0].megabytes("VmHWM")?, proxies[1].megabytes("VmHWM")?],
        })
    }

    fn run(&self, proxy: &Server) -> Result<wrk::Run> {
        let url = format!("http://{}{}", proxy.address, self.path);
        let run = wrk::run(&url, self.connections, self.seconds, self.script)?;
        run.expect(match self.limit {
            // The limit admits one request a minute.
            Limit::Exhausted => run.responses - run.refused <= 1.0,
            _ => run.refused == 0.0,
        })
    }
}
