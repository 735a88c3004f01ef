//! A schema's `pattern`: checking text against it, and writing text that matches it.

use std::sync::OnceLock;

use fancy_regex::{Regex, RegexBuilder};
use fastrand::Rng;
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Class, Hir, HirKind};

use super::sample::PatternTree;
use crate::escape::excerpt;

const MAX_PATTERN_LEN: usize = 16 << 10;
/// Looking around can take quadratic time, so longer text is not held to such a pattern.
const MAX_BACKTRACKED_LEN: usize = 4 << 10;
const MAX_STATES: usize = 50_000;

/// What all the patterns of one description may still cost.
pub(super) struct Budget {
    text: usize,
    states: usize,
}

impl Budget {
    pub(super) const FULL: Self = Self { text: 256 << 10, states: 1_000_000 };
}

pub(crate) struct Pattern {
    source: String,
    translated: String,
    /// The pattern without look-arounds and back-references. Samples are drawn from it.
    tree: PatternTree,
    backtracks: bool,
    /// Compiled at first use: most patterns of a large description never are.
    regex: OnceLock<Option<Regex>>,
}

impl Pattern {
    pub(super) fn new(source: &str, budget: &mut Budget) -> Result<Self, String> {
        let flaw = |cause| format!("the pattern `{}` {cause}", excerpt(source));
        budget.text = budget.text.saturating_sub(source.len());
        if source.len() > MAX_PATTERN_LEN || budget.text == 0 {
            return Err(flaw("is past the limit on the size of patterns"));
        }
        let Translation { full, tree, .. } = Translation::of(source);
        let hir = ParserBuilder::new().nest_limit(64).build().parse(&tree);
        let hir = hir.map_err(|_| flaw("is not a regular expression"))?;
        let looking_around = 100 * (full.len() - tree.len());
        let cost = states(&hir).saturating_add(looking_around + 100);
        let is_checked = cost <= MAX_STATES.min(budget.states);
        budget.states -= if is_checked { cost } else { 0 };
        Ok(Self {
            source: excerpt(source),
            tree: PatternTree::of(&hir),
            backtracks: full != tree,
            translated: full,
            regex: if is_checked { OnceLock::new() } else { OnceLock::from(None) },
        })
    }

    pub(super) fn source(&self) -> &str {
        &self.source
    }

    fn regex(&self) -> Option<&Regex> {
        let regex = self.regex.get_or_init(|| {
            let mut builder = RegexBuilder::new(&self.translated);
            builder.backtrack_limit(20_000).delegate_size_limit(4 << 20).build().ok()
        });
        regex.as_ref()
    }

    /// Whether it is small enough to check text against.
    pub(crate) fn is_checked(&self) -> bool {
        self.regex().is_some()
    }

    /// What is too costly to decide counts as a match.
    pub(crate) fn matches(&self, text: &str) -> bool {
        let affordable = !self.backtracks || text.len() <= MAX_BACKTRACKED_LEN;
        self.regex().filter(|_| affordable).is_none_or(|regex| regex.is_match(text).unwrap_or(true))
    }

    /// The length of the shortest match.
    pub(crate) fn shortest(&self) -> usize {
        self.tree.length.min
    }

    /// Text that probably matches and is near `length`, and the steps that it took.
    pub(crate) fn sample(&self, length: usize, attempt: usize, rng: &mut Rng) -> (String, usize) {
        self.tree.sample(length, attempt, rng)
    }
}

/// An ECMAScript pattern in the syntax of Rust's regex crates.
#[derive(Default)]
struct Translation {
    full: String,
    tree: String,
    /// For each open group, whether it is a look-around or inside one.
    groups: Vec<bool>,
    in_class: bool,
}

impl Translation {
    fn of(source: &str) -> Self {
        let mut translation = Self::default();
        // Some descriptions keep the slashes of a JavaScript literal.
        let literal = source.strip_prefix('/').and_then(|rest| rest.strip_suffix('/'));
        let mut rest = literal.filter(|inner| inner.starts_with('^')).unwrap_or(source);
        while let Some(first) = rest.chars().next() {
            rest = &rest[first.len_utf8()..];
            let taken = match first {
                '\\' => translation.escape(rest),
                _ if translation.in_class => translation.class_member(first, rest),
                _ => translation.operator(first, rest),
            };
            rest = &rest[taken..];
        }
        translation
    }

    fn push(&mut self, text: &str) {
        self.full.push_str(text);
        if self.groups.last() != Some(&true) {
            self.tree.push_str(text);
        }
    }

    /// This and the next two return how many bytes of `rest` they took.
    fn operator(&mut self, first: char, rest: &str) -> usize {
        match first {
            '[' if rest.starts_with("^]") => {
                self.push("(?s:.)");
                return 2;
            }
            '[' => {
                self.in_class = true;
                self.push("[");
            }
            '(' => {
                let looks = ["?=", "?!", "?<=", "?<!"].iter().any(|start| rest.starts_with(start));
                self.groups.push(looks || self.groups.last() == Some(&true));
                self.push("(");
            }
            ')' => {
                self.push(")");
                self.groups.pop();
            }
            '{' => {
                let counts = rest.split_once('}').map(|(counts, _)| counts);
                let repeats = counts.is_some_and(|counts| {
                    counts.starts_with(|c: char| c.is_ascii_digit())
                        && counts.chars().all(|c| c.is_ascii_digit() || c == ',')
                });
                self.push(if repeats { "{" } else { r"\{" });
            }
            _ => self.push(first.encode_utf8(&mut [0; 4])),
        }
        0
    }

    fn class_member(&mut self, first: char, rest: &str) -> usize {
        self.in_class = first != ']';
        let before_set = [r"\w", r"\d", r"\s", r"\p"].iter().any(|set| rest.starts_with(set));
        // Rust nests classes, and reads doubled `&`, `~` and `-` as operations on them.
        if "[&~".contains(first) || first == '-' && (before_set || self.full.ends_with('-')) {
            self.push(r"\");
        }
        self.push(first.encode_utf8(&mut [0; 4]));
        0
    }

    fn escape(&mut self, rest: &str) -> usize {
        let Some(escaped) = rest.chars().next() else { return 0 };
        let mut taken = escaped.len_utf8();
        let text = match escaped {
            'd' => "[0-9]",
            'D' => "[^0-9]",
            'w' => "[0-9A-Za-z_]",
            'W' => "[^0-9A-Za-z_]",
            '0' => r"\x00",
            'Z' => r"\z",
            '1'..='9' if !self.in_class => {
                self.full.extend(['\\', escaped]);
                return taken;
            }
            'p' | 'P' | 'u' | 'x' if rest[1..].starts_with('{') => {
                taken = rest.find('}').map_or(rest.len(), |end| end + 1);
                &format!(r"\{}", &rest[..taken])
            }
            // Half of a surrogate pair is no character; the nearest ones keep a range in order.
            'u' => match rest.get(1..5).and_then(|code| u16::from_str_radix(code, 16).ok()) {
                Some(0xD800..=0xDFFF) => {
                    taken = 5;
                    r"\uD7FF"
                }
                _ => r"\u",
            },
            _ if "sSbBnrtfvxpPAz".contains(escaped) => &format!(r"\{escaped}"),
            _ => &regex_syntax::escape(&rest[..taken]),
        };
        self.push(text);
        if self.in_class && "dDwWsS".contains(escaped) && rest[taken..].starts_with('-') {
            self.push(r"\");
        }
        taken
    }
}

/// Roughly the size of the automaton.
fn states(hir: &Hir) -> usize {
    match hir.kind() {
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Class(Class::Unicode(class)) if !class.is_ascii() => 4 * class.ranges().len(),
        HirKind::Repetition(repetition) => {
            let copies = repetition.max.unwrap_or(repetition.min).max(1);
            states(&repetition.sub).saturating_mul(copies as usize)
        }
        kind => kind.subs().iter().map(states).fold(1, usize::saturating_add),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_the_budget_a_pattern_is_sampled_but_never_compiled() {
        let mut budget = Budget::FULL;
        let patterns = (0..100).map(|_| Pattern::new("^.{1,3000}!$", &mut budget).unwrap());
        let last = patterns.collect::<Vec<_>>().pop().unwrap();
        assert!(!last.is_checked());
        assert!(last.sample(5, 0, &mut Rng::with_seed(0)).0.ends_with('!'));
    }
}
