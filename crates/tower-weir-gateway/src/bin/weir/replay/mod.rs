//! `weir replay`: what a policy would have done to the requests in an access log.
//!
//! One thread `read`s each `line` and puts the requests in order. The other has the `judge` ask the
//! real limiters, measure each caller's `demand`, and make the `report`.

mod demand;
mod fields;
mod judge;
mod line;
mod progress;
mod read;
mod report;

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread;

use tower_weir_gateway::{PolicyError, PolicyFile};
use tracing::subscriber::NoSubscriber;

use self::judge::Judge;
use self::progress::Progress;
use self::read::Timed;
use crate::Failure;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The policy file
    policy: PathBuf,
    /// An access log of weir's, or one in nginx's combined format; `-` for standard input
    log: PathBuf,
    /// Prints the report as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(Options { policy, log, json }: Options) -> Result<(), Failure> {
    let policy = PolicyFile::read_non_empty(policy)?;
    let is_stdin = log == Path::new("-");
    let name = if is_stdin { "standard input".into() } else { log.display().to_string() };
    let unreadable = |error| format!("{name}: cannot be read: {error}");
    let file = (!is_stdin).then(|| File::open(&log)).transpose().map_err(unreadable)?;
    let wanted = fields::read_by(&policy);
    let (sender, batches) = sync_channel(1);
    let reader = thread::spawn(move || {
        let input: Box<dyn Read> = match &file {
            Some(file) => Box::new(file),
            None => Box::new(io::stdin()),
        };
        let mut progress = Progress::new(file.as_ref());
        read::read(
            input,
            wanted,
            |batch| sender.send(batch).is_ok(),
            |lines| progress.update(lines),
        )
    });
    // The limiters would log their refusals as if they were happening now.
    let _quiet = tracing::subscriber::set_default(NoSubscriber::new());
    let judge = judge_all(&policy, batches)?;
    let flaws = reader.join().expect("reading does not panic").map_err(unreadable)?;
    let skipped: Vec<_> = flaws.0.into_values().collect();
    let Some(judge) = judge else {
        let cause = skipped.iter().max_by_key(|skipped| skipped.count);
        let cause = cause.map_or("it is empty".into(), ToString::to_string);
        return Err(format!("{name} has no request to replay: {cause}").into());
    };
    let report = judge.report(&policy, skipped);
    let text =
        if json { serde_json::to_string_pretty(&report)? + "\n" } else { report.to_string() };
    Ok(io::stdout().write_all(text.as_bytes())?)
}

/// `None` if there are no requests. The limiters are made at the time of the first.
fn judge_all(
    policy: &PolicyFile,
    batches: Receiver<Vec<Timed>>,
) -> Result<Option<Judge>, PolicyError> {
    let mut requests = batches.into_iter().flatten().peekable();
    let Some(&(start, _)) = requests.peek() else { return Ok(None) };
    let mut judge = Judge::new(policy, start)?;
    requests.for_each(|(time, request)| judge.judge(time, *request));
    Ok(Some(judge))
}
