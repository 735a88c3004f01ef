//! Reading the reply of the limits script.

use tower_weir_rate::shared::{Answer, Count, Errand, Step, Verdict};

use super::{BUCKET, FIXED_WINDOW, SLIDING_WINDOW};

/// Completes the errands of one call. `None` if the reply is not the script's.
pub(crate) fn complete(errands: Vec<Errand>, reply: &[u8]) -> Option<()> {
    read(errands, reply, Errand::complete)
}

pub(super) fn read(
    errands: Vec<Errand>,
    reply: &[u8],
    mut each: impl FnMut(Errand, &Answer),
) -> Option<()> {
    let mut reader = Reader(reply);
    let mut answer = Answer { now: reader.whole()?.checked_mul(1_000)?, ..Answer::default() };
    for errand in errands {
        answer.verdicts.clear();
        for step in errand.steps() {
            let (count, longest_wait) = match *step {
                Step::Take { count, longest_wait, .. } => (count, longest_wait),
                Step::Lease { units, .. } => (units, 0),
                _ => continue,
            };
            answer.verdicts.push(reader.verdict(count, longest_wait)?);
        }
        reader.value(&mut answer)?;
        each(errand, &answer);
    }
    Some(())
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn bytes<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (bytes, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*bytes)
    }

    fn number(&mut self) -> Option<f64> {
        self.bytes().map(f64::from_le_bytes)
    }

    fn whole(&mut self) -> Option<u64> {
        self.number().map(|number| number as u64)
    }

    fn time(&mut self) -> Option<i64> {
        self.number().map(|number| number as i64)
    }

    fn verdict(&mut self, count: u64, longest_wait: u64) -> Option<Verdict> {
        let at_once = self.number()?;
        let mut verdict = Verdict { at_once: at_once as u64, ..Verdict::default() };
        // The script compared doubles, and so must we, to stop where it did.
        while at_once + (verdict.delayed.len() as f64) < count as f64 {
            let turn = self.number()?;
            if turn > longest_wait as f64 {
                verdict.refused_for = turn as u64;
                break;
            }
            verdict.delayed.push(turn as u64);
        }
        Some(verdict)
    }

    fn value(&mut self, answer: &mut Answer) -> Option<()> {
        let (_written, line, [limits]) = (self.number()?, self.whole()?, self.bytes()?);
        answer.line = line;
        answer.counts.clear();
        for _ in 0..limits {
            answer.counts.push(self.count()?);
        }
        Some(())
    }

    fn count(&mut self) -> Option<Count> {
        let ([kind], _shape, _idle) = (self.bytes()?, self.bytes::<32>()?, self.number()?);
        Some(match kind {
            BUCKET => Count::Bucket { level: self.whole()? },
            FIXED_WINDOW => Count::FixedWindow { ends: self.time()?, used: self.whole()? },
            SLIDING_WINDOW => {
                let (closes, length) = (self.time()?, self.whole()?);
                let entries = (0..length).map(|_| Some((self.time()?, self.whole()?)));
                Count::SlidingWindow { closes, entries: entries.collect::<Option<_>>()? }
            }
            _ => return None,
        })
    }
}
