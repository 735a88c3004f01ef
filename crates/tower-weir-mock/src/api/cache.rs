//! A cache of generated responses. Generation is deterministic, so the cache is simply emptied
//! when it is full.

use bytes::Bytes;
use http::Response;
use parking_lot::RwLock;

const MAX_RESPONSES: usize = 1024;
const MAX_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub(super) operation: usize,
    pub(super) response: usize,
    pub(super) content: Option<usize>,
    pub(super) example: Option<usize>,
    pub(super) seed: u64,
}

#[derive(Default)]
pub(super) struct Cache(RwLock<Kept>);

#[derive(Default)]
struct Kept {
    answers: foldhash::HashMap<Key, Response<Bytes>>,
    bytes: usize,
}

impl Cache {
    pub(super) fn get_or_make(
        &self,
        key: Key,
        make: impl FnOnce() -> Response<Bytes>,
    ) -> Response<Bytes> {
        if let Some(answer) = self.0.read().answers.get(&key) {
            return answer.clone();
        }
        let answer = make();
        let size =
            answer.body().len() + answer.headers().values().map(|value| value.len()).sum::<usize>();
        let mut kept = self.0.write();
        if kept.answers.len() >= MAX_RESPONSES || kept.bytes + size > MAX_BYTES {
            kept.answers.clear();
            kept.bytes = 0;
        }
        kept.bytes += size;
        kept.answers.insert(key, answer.clone());
        answer
    }
}
