//! How many lines a second `weir replay` judges, in each format: `replay PATH_OF_WEIR`.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::net::Ipv4Addr;
use std::process::Command;
use std::time::Instant;

use tower_weir_bench::{Result, table};

const LINES: u32 = 3_000_000;
const LINES_A_SECOND_OF_LOG: u32 = 1_000;
const CALLERS: u32 = 100_000;
const TARGET: f64 = 1e6;

const POLICY: &str = r#"rate_limit = [
    { prefix = "/api", rate = "100/min", key = "client-ip" },
    { path = "/login", rate = "5/min", key = "client-ip" },
]"#;

/// Writes a line from its client, its time of day and its path.
type Format = fn(Ipv4Addr, &str, &str) -> String;

const FORMATS: [(&str, Format); 3] = [
    ("nginx's combined", |client, time, path| {
        let agent = "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0";
        format!(
            r#"{client} - - [01/Mar/2026:{time} +0000] "GET {path} HTTP/1.1" 200 512 "-" "{agent}""#
        )
    }),
    ("weir's text", |client, time, path| {
        format!(
            r#"2026-03-01T{time}.000Z {client} GET "{path}" HTTP/1.1 200 512B 1.2ms route="all""#
        )
    }),
    ("weir's JSON", |client, time, path| {
        format!(
            r#"{{"time":"2026-03-01T{time}.000Z","peer":"{client}","client":"{client}","host":"example.com","route":"all","method":"GET","path":"{path}","protocol":"HTTP/1.1","status":200,"bytes":512,"duration_ms":1.2,"upstream":"app:3000","refused_by":null}}"#
        )
    }),
];

fn main() -> Result<()> {
    let weir = std::env::args().nth(1).ok_or("give the path of a release build of `weir`")?;
    let folder = tempfile::tempdir()?;
    let policy = folder.path().join("weir.toml");
    let log = folder.path().join("access.log");
    fs::write(&policy, POLICY)?;
    table::start("format | lines a second: | target: | verdict");
    for (name, format) in FORMATS {
        write_log(File::create(&log)?, format)?;
        let started = Instant::now();
        let output = Command::new(&weir).arg("replay").args([&policy, &log]).output()?;
        let speed = f64::from(LINES) / started.elapsed().as_secs_f64();
        if !String::from_utf8(output.stdout)?.contains(&format!("of {LINES} requests")) {
            return Err(format!("lines were lost: {}", String::from_utf8(output.stderr)?).into());
        }
        let verdict = table::verdict(speed >= TARGET);
        println!("| {name} | {} | {} | {verdict} |", table::rough(speed), table::whole(TARGET));
    }
    Ok(())
}

/// A tenth of the requests come from ten callers, who are mostly refused.
fn write_log(file: File, format: Format) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut out = BufWriter::new(file);
    for line in 0..LINES {
        let callers = if line % 10 == 0 { 10 } else { CALLERS };
        let client = Ipv4Addr::from_bits((10 << 24) + random.u32(..callers));
        let second = line / LINES_A_SECOND_OF_LOG + random.u32(..3);
        let time = format!("12:{:02}:{:02}", second / 60, second % 60);
        writeln!(out, "{}", format(client, &time, &format!("/api/items/{}", random.u16(..))))?;
    }
    Ok(out.flush()?)
}
