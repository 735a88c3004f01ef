//! Following keys that rotate, on a thread of its own, so that no request waits for them.

use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::Duration;

use bytes::Bytes;

use crate::fetch::Origin;
use crate::key_set::KeySet;

const FILE_INTERVAL: Duration = Duration::from_millis(500);
/// How long a key that the issuer has withdrawn may still be believed.
const URL_INTERVAL: Duration = Duration::from_secs(60);
/// Anyone can send a token with an unknown key, and must not make us flood the issuer.
const URL_COOLDOWN: Duration = Duration::from_secs(5);
const FIRST_FETCH_WAIT: Duration = Duration::from_secs(2);

pub(crate) type ParseKeys = fn(&[u8]) -> Result<KeySet, String>;

/// Where keys come from, and what was last read there.
pub(crate) struct Followed {
    pub(crate) origin: Origin,
    pub(crate) parse: ParseKeys,
    pub(crate) last_read: Option<Bytes>,
}

/// The handle of the thread, which ends when this is dropped.
pub(crate) struct Refresher {
    hurry: SyncSender<()>,
    unstarted: Mutex<Option<Worker>>,
}

struct Worker {
    followed: Followed,
    install: Box<dyn Fn(KeySet) + Send>,
    hurry: Receiver<()>,
    /// The failure that was logged last, while it lasts.
    failure: Option<String>,
}

impl Refresher {
    pub(crate) fn new(followed: Followed, install: impl Fn(KeySet) + Send + 'static) -> Self {
        let (sender, hurry) = mpsc::sync_channel(1);
        let worker = Worker { followed, install: Box::new(install), hurry, failure: None };
        Self { hurry: sender, unstarted: Mutex::new(Some(worker)) }
    }

    /// Starts the thread, and gives it a moment for its first read. Later calls do nothing.
    pub(crate) fn start(&self) {
        let Some(mut worker) = self.unstarted.lock().ok().and_then(|mut it| it.take()) else {
            return;
        };
        let (tried, first_try) = mpsc::channel::<()>();
        let spawned = thread::Builder::new().name("weir-jwt-keys".into()).spawn(move || {
            worker.refresh();
            drop(tried);
            while worker.wait() {
                worker.refresh();
            }
        });
        match spawned {
            Ok(_) => _ = first_try.recv_timeout(FIRST_FETCH_WAIT),
            Err(error) => {
                tracing::error!(target: "tower_weir", "cannot follow the JWT keys: {error}");
            }
        }
    }

    /// Asks for the next read to be as soon as the cooldown allows.
    pub(crate) fn hurry(&self) {
        // A full channel means that someone has asked already.
        _ = self.hurry.try_send(());
    }
}

impl Worker {
    /// Sleeps until the next read is due. Returns `false` if the keys are no longer wanted.
    fn wait(&self) -> bool {
        let (cooldown, interval) = match (&self.followed.origin, &self.failure) {
            (Origin::File(_), _) => (FILE_INTERVAL, FILE_INTERVAL),
            (Origin::Url(_), Some(_)) => (URL_COOLDOWN, URL_COOLDOWN),
            (Origin::Url(_), None) => (URL_COOLDOWN, URL_INTERVAL),
        };
        thread::sleep(cooldown);
        self.hurry.recv_timeout(interval - cooldown) != Err(RecvTimeoutError::Disconnected)
    }

    fn refresh(&mut self) {
        let failure = self.read().err();
        if let Some(cause) = failure.as_ref().filter(|_| failure != self.failure) {
            tracing::warn!(target: "tower_weir", "the JWT keys stay as they are, since {cause}");
        }
        self.failure = failure;
    }

    fn read(&mut self) -> Result<(), String> {
        let Followed { origin, parse, last_read } = &mut self.followed;
        let contents = origin.read()?;
        if last_read.as_ref() != Some(&contents) {
            let keys = parse(&contents)?;
            match keys.len() {
                0 => tracing::warn!(target: "tower_weir", "no JWT key can verify a signature"),
                keys => tracing::info!(target: "tower_weir", keys, "read the JWT keys"),
            }
            (self.install)(keys);
            *last_read = Some(contents);
        }
        Ok(())
    }
}
