//! Requests per CPU-second under wrk, in rounds that alternate between the proxies.

use std::path::Path;
use std::process::Command;

use crate::servers::{Limit, Server};
use crate::{Result, compare, target};

const BROWSER_HEADERS: &[&str] = &[
    "User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 Chrome/140.0.0.0 Safari/537.36",
    "Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/webp,*/*;q=0.8",
    "Accept-Encoding: gzip, deflate, br",
    "Accept-Language: en-GB,en;q=0.9",
    "Connection: keep-alive",
    "Cookie: theme=dark; session=5f2b8c1e9a7d4f03b6e1c2d3a4f5b6c7",
    "Referer: https://shop.example/basket",
    "Sec-Fetch-Dest: document",
    "Sec-Fetch-Mode: navigate",
    "Sec-Fetch-Site: same-origin",
];

struct Load {
    limit: Limit,
    path: &'static str,
    headers: &'static [&'static str],
    connections: u32,
    rounds: usize,
    seconds: u32,
}

const SMALL: Load = Load {
    limit: Limit::NeverReached,
    path: "/small",
    headers: &[],
    connections: 64,
    rounds: 7,
    seconds: 1,
};

pub(crate) fn small(weir: &Path) -> Result<bool> {
    let (rate, p99) = SMALL.measure(weir)?;
    Ok(target("at least nginx's rate", rate >= 1.0) & target("p99 no worse", p99 <= 1.0))
}

pub(crate) fn browser(weir: &Path) -> Result<bool> {
    let (rate, _) = Load { headers: BROWSER_HEADERS, ..SMALL }.measure(weir)?;
    Ok(target("at least nginx's rate", rate >= 1.0))
}

pub(crate) fn refusals(weir: &Path) -> Result<bool> {
    let (rate, _) = Load { limit: Limit::Exhausted, ..SMALL }.measure(weir)?;
    Ok(target("1.1 times nginx's rate", rate >= 1.1))
}

pub(crate) fn large(weir: &Path) -> Result<bool> {
    Load { path: "/large", rounds: 3, ..SMALL }.measure(weir).map(|_| true)
}

pub(crate) fn busy(weir: &Path) -> Result<bool> {
    Load { connections: 5000, rounds: 1, seconds: 4, ..SMALL }.measure(weir).map(|_| true)
}

impl Load {
    /// weir's rate and p99, each over nginx's.
    fn measure(&self, weir: &Path) -> Result<(f64, f64)> {
        let upstream = Server::upstream()?;
        let proxies = Server::proxies(weir, upstream.address, self.limit)?;
        let (mut rates, mut p99s) = ([vec![], vec![]], [vec![], vec![]]);
        for _ in 0..self.rounds {
            for (index, proxy) in proxies.iter().enumerate() {
                let before = proxy.cpu_seconds()?;
                let (requests, p99) = self.run(proxy)?;
                rates[index].push(requests / (proxy.cpu_seconds()? - before));
                p99s[index].push(p99);
            }
        }
        let rate = compare("requests per CPU-second", rates.map(median));
        let p99 = compare("p99, microseconds", p99s.map(median));
        compare(
            "peak memory, MB",
            [proxies[0].megabytes("VmHWM")?, proxies[1].megabytes("VmHWM")?],
        );
        Ok((rate, p99))
    }

    /// The number of requests, and their p99 in microseconds.
    fn run(&self, proxy: &Server) -> Result<(f64, f64)> {
        let output = Command::new("wrk")
            .args(["-t1", "--latency", "--timeout", "10s"])
            .args([format!("-c{}", self.connections), format!("-d{}s", self.seconds)])
            .args(self.headers.iter().flat_map(|header| ["-H", header]))
            .arg(format!("http://{}{}", proxy.address, self.path))
            .output()?;
        let report = String::from_utf8(output.stdout)?;
        let line = |mark: &str| report.lines().map(str::trim).find(|line| line.contains(mark));
        let word = |mark: &str, index: usize| line(mark)?.split_whitespace().nth(index);
        let requests: f64 = word("requests in", 0).ok_or(report.as_str())?.parse()?;
        let refused: f64 = word("Non-2xx", 4).unwrap_or("0").parse()?;
        let wrong = match self.limit {
            Limit::Exhausted => requests - refused - 1.0,
            _ => refused,
        };
        if wrong > 0.0 || line("Socket errors").is_some() {
            return Err(format!("requests went wrong:\n{report}").into());
        }
        let p99 =
            report.lines().find_map(|line| line.trim().strip_prefix("99%")).ok_or("no p99")?;
        let (number, unit) = p99.trim().split_at(p99.trim().find(char::is_alphabetic).unwrap_or(0));
        let micros = match unit {
            "us" => 1.0,
            "ms" => 1e3,
            _ => 1e6,
        };
        Ok((requests, number.parse::<f64>()? * micros))
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
