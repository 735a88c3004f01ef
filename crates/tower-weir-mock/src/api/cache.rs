//! A cache of generated responses. Generation is deterministic, so the cache is simply emptied
//! when it is full.

use bytes::Bytes;
use http::Response;
use parking_lot::RwLock;

const MAX_RESPONSES: usize = 1024;
const MAX_BYTES: usize = 16 << 20;

/// Which response to generate: indices into the API's operations, that operation's responses, and
/// that response's media types and examples.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub(super) operation: usize,
    pub(super) response: usize,
    pub(super) content: Option<usize>,
    pub(super) example: Option<usize>,
    pub(super) seed: u64,
}

#[derive(Default)]
pub(super) struct Cache(RwLock<Contents>);

#[derive(Default)]
struct Contents {
    responses: foldhash::HashMap<Key, Response<Bytes>>,
    bytes: usize,
}

impl Cache {
    pub(super) fn get_or_make(
        &self,
        key: Key,
        make: impl FnOnce() -> Response<Bytes>,
    ) -> Response<Bytes> {
        if let Some(answer) = self.0.read().responses.get(&key) {
            return answer.clone();
        }
        let answer = make();
        let size =
            answer.body().len() + answer.headers().values().map(|value| value.len()).sum::<usize>();
        let mut contents = self.0.write();
        if contents.responses.len() >= MAX_RESPONSES || contents.bytes + size > MAX_BYTES {
            contents.responses.clear();
            contents.bytes = 0;
        }
        contents.bytes += size;
        contents.responses.insert(key, answer.clone());
        answer
    }
}
