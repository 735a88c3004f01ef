//! Text of a wanted length that matches a pattern.
//!
//! Each node of the pattern's syntax tree knows its shortest and longest match. So the wanted length
//! can be divided among the children from the root down, without backtracking.

use fastrand::Rng;
use regex_syntax::hir::{Class, ClassUnicodeRange, Hir, HirKind};

use super::LengthRange;

const MAX_STEPS: usize = 1 << 20;
/// For this many attempts, a sample keeps to letters and digits where the pattern allows.
const ALPHANUMERIC_ATTEMPTS: usize = 8;
const EMPTY: LengthRange = LengthRange { min: 0, max: 0 };

pub(super) struct PatternTree {
    /// In characters.
    pub(super) length: LengthRange,
    kind: Kind,
}

enum Kind {
    Text(String),
    Class(Vec<ClassUnicodeRange>),
    /// Each part, with the length of all that follow it.
    Sequence(Vec<(PatternTree, LengthRange)>),
    Choice(Vec<PatternTree>),
    Repeat(Box<PatternTree>, LengthRange),
}

impl PatternTree {
    pub(super) fn of(hir: &Hir) -> Self {
        let (length, kind) = match hir.kind() {
            HirKind::Capture(capture) => return Self::of(&capture.sub),
            HirKind::Literal(literal) => {
                let text = String::from_utf8_lossy(&literal.0).into_owned();
                (LengthRange::exactly(text.chars().count()), Kind::Text(text))
            }
            HirKind::Class(Class::Unicode(class)) => {
                (LengthRange::exactly(1), Kind::Class(class.ranges().to_vec()))
            }
            HirKind::Concat(parts) => {
                let (mut length, mut sequence) = (EMPTY, Vec::new());
                for part in parts.iter().rev().map(Self::of) {
                    let after = length;
                    length = after.plus(part.length);
                    sequence.push((part, after));
                }
                sequence.reverse();
                (length, Kind::Sequence(sequence))
            }
            HirKind::Alternation(branches) => {
                let branches: Vec<_> = branches.iter().map(Self::of).collect();
                let lengths = branches.iter().map(|branch| branch.length);
                (lengths.reduce(LengthRange::or).unwrap_or(EMPTY), Kind::Choice(branches))
            }
            HirKind::Repetition(repetition) => {
                let max = repetition.max.map_or(usize::MAX, |max| max as usize);
                let times = LengthRange { min: repetition.min as usize, max };
                let part = Self::of(&repetition.sub);
                (part.length.times(times), Kind::Repeat(part.into(), times))
            }
            HirKind::Empty | HirKind::Look(_) | HirKind::Class(Class::Bytes(_)) => {
                (EMPTY, Kind::Text(String::new()))
            }
        };
        Self { length, kind }
    }

    /// Returns the text and the steps that it took. Later attempts use a wider range of characters.
    pub(super) fn sample(&self, length: usize, attempt: usize, rng: &mut Rng) -> (String, usize) {
        let mut sampler = Sampler { text: String::new(), attempt, steps: 0, rng };
        sampler.write(self, length);
        (sampler.text, sampler.steps)
    }
}

struct Sampler<'a> {
    text: String,
    attempt: usize,
    steps: usize,
    rng: &'a mut Rng,
}

impl Sampler<'_> {
    /// Returns the length written, which is `wanted` unless the pattern has no text of that length
    /// or luck was bad.
    fn write(&mut self, tree: &PatternTree, wanted: usize) -> usize {
        self.steps += 1;
        match &tree.kind {
            Kind::Text(text) => {
                self.steps += text.len();
                self.text.push_str(text);
                tree.length.min
            }
            Kind::Class(ranges) => {
                let member = self.member(ranges);
                self.text.extend(member);
                1
            }
            Kind::Sequence(parts) => {
                self.write_all(parts.iter().map(|(part, after)| (part, *after)), wanted)
            }
            Kind::Choice(branches) => {
                // The first attempt ignores the length, or else it would always pick the same branch.
                let (before, after) = branches.split_at(self.rng.usize(..branches.len()));
                let fits =
                    |branch: &&PatternTree| self.attempt == 0 || branch.length.contains(wanted);
                let mut tried = after.iter().chain(before).inspect(|_| self.steps += 1);
                let branch = tried.find(fits).unwrap_or(&after[0]);
                self.write(branch, wanted)
            }
            Kind::Repeat(part, times) => {
                let if_long = times.nearest(wanted.div_ceil(part.length.max.max(1)));
                let if_short = times.nearest(wanted / part.length.min.max(1));
                let count = self.rng.usize(if_long.min(if_short)..=if_long.max(if_short));
                let copies =
                    (0..count).rev().map(|left| part.length.times(LengthRange::exactly(left)));
                self.write_all(copies.map(|after| (&**part, after)), wanted)
            }
        }
    }

    /// Gives each part a share of `wanted` that the parts after it can make up for.
    fn write_all<'o>(
        &mut self,
        parts: impl Iterator<Item = (&'o PatternTree, LengthRange)>,
        wanted: usize,
    ) -> usize {
        let mut written = 0;
        for (part, after) in parts {
            if self.steps > MAX_STEPS {
                break;
            }
            let share =
                |others| part.length.nearest(wanted.saturating_sub(written).saturating_sub(others));
            let share = self.rng.usize(share(after.max)..=share(after.min));
            written += self.write(part, share);
        }
        written
    }

    /// A character of the class, as ordinary as it allows.
    fn member(&mut self, ranges: &[ClassUnicodeRange]) -> Option<char> {
        const TIERS: [&[(char, char)]; 4] = [
            &[('0', '9'), ('a', 'z')],
            &[('0', '9'), ('A', 'Z')],
            &[(' ', '~')],
            &[('\0', '\u{d7ff}')],
        ];
        let has_small_letters =
            ranges.iter().any(|range| range.start() <= 'z' && 'a' <= range.end());
        let first_tier =
            if self.attempt < ALPHANUMERIC_ATTEMPTS { usize::from(!has_small_letters) } else { 2 };
        let member = TIERS[first_tier..].iter().find_map(|tier| {
            let spans = tier.iter().flat_map(|&(from, to)| {
                let near = ranges.iter().take_while(move |range| range.start() <= to);
                near.map(move |range| {
                    u32::from(range.start().max(from))..u32::from(range.end().min(to)) + 1
                })
            });
            let count: usize = spans.clone().map(|span| span.len()).sum();
            char::from_u32(spans.flatten().nth(self.rng.usize(..count.max(1)))?)
        });
        member.or(ranges.first().map(ClassUnicodeRange::start))
    }
}

impl LengthRange {
    fn exactly(count: usize) -> Self {
        Self { min: count, max: count }
    }

    fn or(self, other: Self) -> Self {
        Self { min: self.min.min(other.min), max: self.max.max(other.max) }
    }

    fn plus(self, other: Self) -> Self {
        Self { min: self.min.saturating_add(other.min), max: self.max.saturating_add(other.max) }
    }

    fn times(self, other: Self) -> Self {
        Self { min: self.min.saturating_mul(other.min), max: self.max.saturating_mul(other.max) }
    }
}
