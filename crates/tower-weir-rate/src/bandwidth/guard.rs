//! Giving each call its pacers.

use std::sync::Arc;

use http::response;
use tower_weir_core::key::{Key, KeyId};
use tower_weir_core::{
    Admission, BuildError, Direction, Gauges, Guard, Outcome, Pacers, Permit, Priority, Reporter,
};

use super::pacer::{Channel, Pacer};
use crate::ByteRate;

/// A running bandwidth limit, as its handle shows it.
#[derive(Debug)]
pub struct BandwidthGuard {
    pub(super) key: Option<Key>,
    pub(super) channels: Arc<Channels>,
}

#[derive(Debug)]
pub(super) struct Channels {
    pub(super) upload: Arc<Channel>,
    pub(super) download: Arc<Channel>,
    pub(super) reporter: Arc<Reporter>,
}

impl BandwidthGuard {
    /// Changes the speed of responses, those under way included. `None` lifts the limit.
    pub fn set_download(&self, speed: impl Into<Option<ByteRate>>) -> Result<(), BuildError> {
        check_speed("download", speed.into()).map(|speed| self.channels.download.set(speed))
    }

    /// Changes the speed of request bodies, those under way included. `None` lifts the limit.
    pub fn set_upload(&self, speed: impl Into<Option<ByteRate>>) -> Result<(), BuildError> {
        check_speed("upload", speed.into()).map(|speed| self.channels.upload.set(speed))
    }
}

pub(super) fn check_speed(
    setting: &'static str,
    speed: Option<ByteRate>,
) -> Result<Option<ByteRate>, BuildError> {
    if speed.is_some_and(|speed| speed.rate().count() == 0) {
        let problem =
            "at a speed of 0 no body would end; to refuse requests, use a rate limit of 0";
        return Err(BuildError::new(setting, problem));
    }
    Ok(speed)
}

impl Guard for BandwidthGuard {
    type Permit = BandwidthPermit;

    fn admit(
        &self,
        request: &tower_weir_core::RequestHead<'_>,
        _: Priority,
    ) -> Admission<BandwidthPermit> {
        let key = self.key.as_ref().map_or(Ok(KeyId::EVERYONE), |key| key.id(request));
        key.map(|key| BandwidthPermit { key, channels: self.channels.clone() }).into()
    }

    fn gauges(&self) -> Gauges {
        let limiters = [&self.channels.download.limiter, &self.channels.upload.limiter];
        let speed = limiters.iter().find_map(|limiter| limiter.limits().first().copied());
        Gauges {
            queued: Some(limiters.iter().map(|limiter| limiter.waiting()).sum()),
            limit: speed.map(|limit| limit.rate().as_per_second()),
            keys: limiters.iter().map(|limiter| limiter.keys()).sum(),
            ..Gauges::default()
        }
    }
}

/// What a request holds from a [`BandwidthLayer`](crate::BandwidthLayer).
#[derive(Debug)]
pub struct BandwidthPermit {
    key: KeyId,
    channels: Arc<Channels>,
}

impl Permit for BandwidthPermit {
    fn pace(&mut self, direction: Direction, throttle: &mut Pacers) {
        let Channels { upload, download, reporter } = &*self.channels;
        let channel = if direction == Direction::Upload { upload } else { download };
        if channel.is_limited() && !reporter.is_shadow() {
            throttle.add(Pacer::new(channel.clone(), self.key, reporter.clone()));
        }
    }

    fn on_head(&mut self, _: &mut response::Parts, _: Outcome) -> bool {
        false
    }
}
