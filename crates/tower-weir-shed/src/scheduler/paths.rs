//! Learning routes from paths, where no router names them.
//!
//! `/users/17/posts` and `/users/ada/posts` should both be `/users/*/posts`. A segment that looks
//! like an id is folded at once. Any other is folded too, until it has come often enough in its
//! position to be a word of the API and not somebody's name.

use std::hash::{BuildHasher, Hash};

use foldhash::HashMap;
use foldhash::fast::FixedState;

/// Segments beyond this many are ignored.
const MAX_DEPTH: usize = 6;
/// The most words that are learned after one prefix.
const MAX_WORDS_IN_POSITION: usize = 64;
/// The most words that are learned in all.
const MAX_WORDS: usize = 512;
/// A segment is a word if it comes this many times...
const SIGHTINGS: u8 = 6;
/// ...before this many different unknown ones have come in its position.
const CANDIDATES: usize = 16;
/// What stands for an id in the name of a route.
const WILDCARD: &str = "*";

/// The segments of a path that can tell routes apart, with those that look like ids folded.
#[inline]
pub(super) fn segments(path: &str) -> impl Iterator<Item = &str> {
    let segments = path.split('/').filter(|segment| !segment.is_empty()).take(MAX_DEPTH);
    segments.map(|segment| if looks_like_id(segment) { WILDCARD } else { segment })
}

/// Words such as `v1` and `oauth2` start with a letter and have few digits. Numbers and UUIDs do not.
#[inline]
fn looks_like_id(segment: &str) -> bool {
    let digits = segment.bytes().filter(u8::is_ascii_digit).count();
    segment.starts_with(|first: char| first.is_ascii_digit()) || digits > 2 + segment.len() / 8
}

/// The hash of the start of a route's name.
#[inline]
pub(super) fn hash_of(start: impl Hash) -> u64 {
    FixedState::default().hash_one(start)
}

/// The hash of a route's name, from the hash of its start and its next segment.
#[inline]
pub(super) fn extend(prefix: u64, segment: &str) -> u64 {
    FixedState::with_seed(prefix).hash_one(segment)
}

/// What is known of the segments that follow one prefix.
#[derive(Debug, Default)]
struct Position {
    /// The hashes of the words, and when each last came.
    words: HashMap<u64, f64>,
    /// The hashes of the unknown segments that came lately, and how often.
    candidates: Vec<(u64, u8)>,
    used_at: f64,
}

impl Position {
    /// Counts an unknown segment, and returns whether it has come often enough to be a word.
    fn recurs(&mut self, segment: u64) -> bool {
        if let Some((_, count)) = self.candidates.iter_mut().find(|(hash, _)| *hash == segment) {
            *count = count.saturating_add(1);
            return *count >= SIGHTINGS;
        }
        if self.candidates.len() == CANDIDATES {
            self.candidates.clear();
        }
        self.candidates.push((segment, 1));
        false
    }
}

/// The words that paths have taught, by the hash of the prefix that they follow.
#[derive(Debug, Default)]
pub(super) struct Vocabulary {
    positions: HashMap<u64, Position>,
    words: usize,
}

impl Vocabulary {
    /// Learns from a path, and returns the hash and the segments of its route.
    pub(super) fn classify<'a>(
        &mut self,
        now: f64,
        mut prefix: u64,
        path: &'a str,
    ) -> (u64, [&'a str; MAX_DEPTH]) {
        let mut route = [""; MAX_DEPTH];
        for (folded, segment) in route.iter_mut().zip(segments(path)) {
            let is_word = segment != WILDCARD && self.is_word(now, prefix, segment);
            *folded = if is_word { segment } else { WILDCARD };
            prefix = extend(prefix, folded);
        }
        (prefix, route)
    }

    /// Forgets the words that have not come since this time.
    pub(super) fn forget_before(&mut self, time: f64) {
        self.positions.retain(|_, position| {
            position.words.retain(|_, seen_at| *seen_at >= time);
            position.used_at >= time
        });
        self.words = self.positions.values().map(|position| position.words.len()).sum();
    }

    fn is_word(&mut self, now: f64, prefix: u64, segment: &str) -> bool {
        let position = self.positions.entry(prefix).or_default();
        position.used_at = now;
        let hash = extend(prefix, segment);
        if let Some(seen_at) = position.words.get_mut(&hash) {
            *seen_at = now;
            return true;
        }
        let has_room = position.words.len() < MAX_WORDS_IN_POSITION && self.words < MAX_WORDS;
        let is_word = has_room && position.recurs(hash);
        if is_word {
            position.candidates.retain(|&(candidate, _)| candidate != hash);
            position.words.insert(hash, now);
            self.words += 1;
        }
        is_word
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn route(vocabulary: &mut Vocabulary, path: &str) -> String {
        vocabulary.classify(0.0, 0, path).1.join("/").trim_end_matches('/').to_owned()
    }

    fn name(random: &mut fastrand::Rng) -> String {
        std::iter::repeat_with(|| random.lowercase()).take(8).collect()
    }

    #[test]
    fn ids_of_every_usual_form_are_folded_and_words_are_not() {
        let mut vocabulary = Vocabulary::default();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..100 {
            route(&mut vocabulary, &format!("/v1/users/{}/oauth2", name(&mut random)));
        }
        for id in ["17", "ada", "f47ac10b-58cc-4372-a567-0e02b2c3d479", "cus_N4x91Pq7Z2"] {
            assert_eq!(
                route(&mut vocabulary, &format!("/v1/users/{id}/oauth2/")),
                "v1/users/*/oauth2"
            );
        }
    }

    #[test]
    fn invented_paths_take_bounded_memory_and_are_forgotten() {
        let mut vocabulary = Vocabulary::default();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2_000 {
            let path: String = (0..8).map(|_| format!("/{}", name(&mut random))).collect();
            for _ in 0..random.u8(1..40) {
                route(&mut vocabulary, &path);
            }
        }
        assert!(vocabulary.words <= MAX_WORDS);
        assert!(vocabulary.positions.len() <= MAX_WORDS * MAX_DEPTH);
        vocabulary.forget_before(1.0);
        assert_eq!((vocabulary.words, vocabulary.positions.len()), (0, 0));
    }
}
