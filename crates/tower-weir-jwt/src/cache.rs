//! Tokens that have been seen, so that each is verified once.

use std::ops::Range;
use std::sync::Arc;

use tower_weir_core::Nanos;
use tower_weir_core::key::KeyId;
use tower_weir_core::table::{KeyMap, KeyTable, Retain, Retention};

use crate::token;

/// A bounded map from a token to what is known of it. Entries go when their tokens expire, and
/// the least used go when it is full.
///
/// A hash finds the entry, and the whole token is then compared, so a collision is only a miss.
pub(crate) struct TokenCache(KeyTable<KeyMap<Box<CachedToken>>>);

struct CachedToken {
    token: Box<[u8]>,
    /// The Unix times at which it is valid.
    valid: Range<Nanos>,
    /// The names and values of the claims that have been asked for.
    claims: Vec<(Arc<str>, Option<Arc<str>>)>,
}

impl Retain for Box<CachedToken> {
    fn retention(&self, now: Nanos) -> Retention {
        if now < self.valid.end { Retention::Evictable } else { Retention::Idle }
    }
}

impl CachedToken {
    fn claim(&mut self, name: &Arc<str>, now: Nanos) -> Option<Arc<str>> {
        if !self.valid.contains(&now) {
            tracing::debug!(target: "tower_weir", "the bearer token is not valid at this time");
            return None;
        }
        if let Some((_, value)) = self.claims.iter().find(|(known, _)| known == name) {
            return value.clone();
        }
        let value = token::claim(&self.token, name);
        self.claims.push((name.clone(), value.clone()));
        value
    }
}

/// A token with its hash.
#[derive(Clone, Copy)]
pub(crate) struct Lookup<'a> {
    token: &'a [u8],
    hash: KeyId,
}

impl<'a> Lookup<'a> {
    pub(crate) fn new(token: &'a [u8]) -> Self {
        Self { token, hash: KeyId::of(token) }
    }
}

impl TokenCache {
    pub(crate) fn new(max_tokens: usize) -> Self {
        Self(KeyTable::new(max_tokens, KeyMap::new))
    }

    /// `None` if the token is not here. Otherwise its claim, if it has one and is valid `now`.
    pub(crate) fn claim(
        &self,
        Lookup { token, hash }: Lookup<'_>,
        name: &Arc<str>,
        now: Nanos,
    ) -> Option<Option<Arc<str>>> {
        let mut shard = self.0.lock(hash, now);
        let cached = shard.touch(hash).filter(|cached| *cached.token == *token)?;
        Some(cached.claim(name, now))
    }

    /// Adds a token, and returns its claim as [`claim`](Self::claim) would.
    pub(crate) fn insert(
        &self,
        Lookup { token, hash }: Lookup<'_>,
        valid: Range<Nanos>,
        name: &Arc<str>,
        now: Nanos,
    ) -> Option<Arc<str>> {
        let mut cached = Box::new(CachedToken { token: token.into(), valid, claims: Vec::new() });
        let value = cached.claim(name, now);
        let mut shard = self.0.lock(hash, now);
        shard.remove(hash);
        shard.insert(hash, cached, |cached| cached.retention(now));
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Its claims are `{"sub":"a"}`.
    const TOKEN: &[u8] = b"e30.eyJzdWIiOiJhIn0.c2ln";

    #[test]
    fn another_token_with_the_same_hash_is_a_miss() {
        let (cache, sub) = (TokenCache::new(10), "sub".into());
        let known = Lookup::new(TOKEN);
        cache.insert(known, 0..10, &sub, 0);
        assert_eq!(cache.claim(known, &sub, 9), Some(Some("a".into())));
        assert_eq!(cache.claim(Lookup { token: b"forged", ..known }, &sub, 9), None);
    }

    #[test]
    fn it_stays_within_its_bound() {
        let (cache, sub) = (TokenCache::new(1_000), "sub".into());
        for number in 0..20_000_u32 {
            cache.insert(Lookup::new(&number.to_be_bytes()), 0..10, &sub, 0);
        }
        assert!((500..=1_000).contains(&cache.0.keys()), "{}", cache.0.keys());
    }
}
