//! Text of a wanted length that matches a pattern.
//!
//! Each part of the pattern knows how long it can be, so the length is dealt out from the top.

use fastrand::Rng;
use regex_syntax::hir::{Class, ClassUnicodeRange, Hir, HirKind};

use super::Count;

const MOST_STEPS: usize = 1 << 20;
/// For so many turns, a sample keeps to letters and digits where the pattern allows.
const PLAIN_TURNS: usize = 8;
const EMPTY: Count = Count { min: 0, max: 0 };

pub(super) struct Outline {
    /// In characters.
    pub(super) length: Count,
    shape: Shape,
}

enum Shape {
    Text(String),
    Class(Vec<ClassUnicodeRange>),
    /// Each part, with the length of all that follow it.
    Sequence(Vec<(Outline, Count)>),
    Choice(Vec<Outline>),
    Repeat(Box<Outline>, Count),
}

impl Outline {
    pub(super) fn of(hir: &Hir) -> Self {
        let (length, shape) = match hir.kind() {
            HirKind::Capture(capture) => return Self::of(&capture.sub),
            HirKind::Literal(literal) => {
                let text = String::from_utf8_lossy(&literal.0).into_owned();
                (Count::exactly(text.chars().count()), Shape::Text(text))
            }
            HirKind::Class(Class::Unicode(class)) => {
                (Count::exactly(1), Shape::Class(class.ranges().to_vec()))
            }
            HirKind::Concat(parts) => {
                let (mut length, mut sequence) = (EMPTY, Vec::new());
                for part in parts.iter().rev().map(Self::of) {
                    let after = length;
                    length = after.plus(part.length);
                    sequence.push((part, after));
                }
                sequence.reverse();
                (length, Shape::Sequence(sequence))
            }
            HirKind::Alternation(branches) => {
                let branches: Vec<_> = branches.iter().map(Self::of).collect();
                let lengths = branches.iter().map(|branch| branch.length);
                (lengths.reduce(Count::or).unwrap_or(EMPTY), Shape::Choice(branches))
            }
            HirKind::Repetition(repetition) => {
                let max = repetition.max.map_or(usize::MAX, |max| max as usize);
                let times = Count { min: repetition.min as usize, max };
                let part = Self::of(&repetition.sub);
                (part.length.times(times), Shape::Repeat(part.into(), times))
            }
            HirKind::Empty | HirKind::Look(_) | HirKind::Class(Class::Bytes(_)) => {
                (EMPTY, Shape::Text(String::new()))
            }
        };
        Self { length, shape }
    }

    /// Later turns look less natural, and try harder.
    pub(super) fn sample(&self, length: usize, turn: usize, rng: &mut Rng) -> (String, usize) {
        let mut sampler = Sampler { text: String::new(), turn, steps: 0, rng };
        sampler.write(self, length);
        (sampler.text, sampler.steps)
    }
}

struct Sampler<'a> {
    text: String,
    turn: usize,
    steps: usize,
    rng: &'a mut Rng,
}

impl Sampler<'_> {
    /// Returns the length written, which is `wanted` unless the pattern has no text of that length
    /// or luck was bad.
    fn write(&mut self, outline: &Outline, wanted: usize) -> usize {
        self.steps += 1;
        match &outline.shape {
            Shape::Text(text) => {
                self.steps += text.len();
                self.text.push_str(text);
                outline.length.min
            }
            Shape::Class(ranges) => {
                let member = self.member(ranges);
                self.text.extend(member);
                1
            }
            Shape::Sequence(parts) => {
                self.write_all(parts.iter().map(|(part, after)| (part, *after)), wanted)
            }
            Shape::Choice(branches) => {
                // The first turn takes any branch, or else one length would always pick the same.
                let (before, after) = branches.split_at(self.rng.usize(..branches.len()));
                let fits = |branch: &&Outline| self.turn == 0 || branch.length.contains(wanted);
                let mut tried = after.iter().chain(before).inspect(|_| self.steps += 1);
                let branch = tried.find(fits).unwrap_or(&after[0]);
                self.write(branch, wanted)
            }
            Shape::Repeat(part, times) => {
                let if_long = times.nearest(wanted.div_ceil(part.length.max.max(1)));
                let if_short = times.nearest(wanted / part.length.min.max(1));
                let count = self.rng.usize(if_long.min(if_short)..=if_long.max(if_short));
                let copies = (0..count).rev().map(|left| part.length.times(Count::exactly(left)));
                self.write_all(copies.map(|after| (&**part, after)), wanted)
            }
        }
    }

    /// Gives each part a share of `wanted` that the parts after it can make up for.
    fn write_all<'o>(
        &mut self,
        parts: impl Iterator<Item = (&'o Outline, Count)>,
        wanted: usize,
    ) -> usize {
        let mut written = 0;
        for (part, after) in parts {
            if self.steps > MOST_STEPS {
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
        let first_tier = if self.turn < PLAIN_TURNS { usize::from(!has_small_letters) } else { 2 };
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

impl Count {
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
