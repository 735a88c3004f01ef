//! Requests per CPU-second under wrk, in rounds that alternate between the proxies.

use std::path::Path;

use tower_weir_bench::server::{Server, alternate};
use tower_weir_bench::{Result, wrk};

use crate::contenders::{self, Each, Limit};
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

struct Measured {
    rates: Each<f64>,
    p99_millis: Each<f64>,
    peak_megabytes: Each<f64>,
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
        let proxies = contenders::proxies(weir, &[upstream.address], self.limit)?;
        let (rates, p99_millis) = alternate(&proxies, self.rounds, |proxy| {
            self.run(proxy).map(|run| (run.responses, run.p99_millis))
        })?;
        let [weir, nginx, haproxy] = proxies.each_ref().map(|proxy| proxy.megabytes("VmHWM"));
        Ok(Measured { rates, p99_millis, peak_megabytes: [weir?, nginx?, haproxy?] })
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
