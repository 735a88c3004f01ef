//! The `limitador` crate as a contender. Its one algorithm is a fixed window.

use std::collections::HashMap;
use std::sync::Arc;

use limitador::AsyncRateLimiter;
use limitador::limit::{Limit, Namespace};
use limitador::storage::AsyncCounterStorage;
use limitador::storage::redis::{AsyncRedisStorage, CachedRedisStorage};
use tokio::task::coop::unconstrained;
use tower_weir::Rate;

use crate::load::Limiter;

#[derive(Clone, Copy)]
pub(crate) enum Storage {
    /// Each decision reads the count in Redis, and then adds to it.
    Direct,
    /// The instance decides alone, and sends its counts to Redis afterwards.
    Cached,
}

#[derive(Clone)]
pub(crate) struct Limitador {
    limiter: Arc<AsyncRateLimiter>,
    namespace: Namespace,
}

impl Limitador {
    pub(crate) async fn connect(storage: Storage, url: &str, rate: Rate) -> Self {
        let storage: Box<dyn AsyncCounterStorage> = match storage {
            Storage::Direct => Box::new(AsyncRedisStorage::new(url).await.expect("Redis is up")),
            Storage::Cached => Box::new(CachedRedisStorage::new(url).await.expect("Redis is up")),
        };
        let limiter = AsyncRateLimiter::new_with_storage(storage);
        let key = "key".try_into().expect("a good expression");
        let seconds = rate.period().as_secs();
        // A limit with an id has short binary keys in Redis, where others have JSON.
        limiter.add_limit(Limit::with_id("api", "api", rate.count(), seconds, [], [key]));
        Self { limiter: Arc::new(limiter), namespace: "api".into() }
    }
}

impl Limiter for Limitador {
    async fn admits(&mut self, key: u64) -> bool {
        let context = HashMap::from([("key".to_owned(), key.to_string())]).into();
        let check = self.limiter.check_rate_limited_and_update(&self.namespace, &context, 1);
        // The cached storage holds a lock over an await, and deadlocks if tokio makes it yield there.
        !unconstrained(check).await.expect("Redis answers").limited
    }
}
