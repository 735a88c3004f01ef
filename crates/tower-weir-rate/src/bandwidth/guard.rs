//! Giving each call its pacers.

use std::sync::Arc;

use http::Response;
use tower_weir_core::key::{Key, KeyId};
use tower_weir_core::{
    Admission, BuildError, Direction, Gauges, Guard, Outcome, Pacers, Permit, Priority, Reporter,
    RequestHead,
};

use super::BandwidthHandle;
use super::byte_rate::describe_speed;
use super::pacer::{Link, Pacer};
use crate::ByteRate;

/// The decision inside a [`BandwidthLayer`](crate::BandwidthLayer), which admits every request.
#[derive(Debug)]
pub struct BandwidthGuard {
    pub(super) key: Option<Key>,
    /// The settings that activation gives the links.
    pub(super) upload: Option<ByteRate>,
    pub(super) download: Option<ByteRate>,
    pub(super) max_keys: Option<usize>,
    pub(super) links: Arc<Links>,
}

#[derive(Debug)]
pub(super) struct Links {
    pub(super) upload: Arc<Link>,
    pub(super) download: Arc<Link>,
    pub(super) reporter: Arc<Reporter>,
}

impl BandwidthHandle {
    /// Changes the speed of responses, those under way included. `None` lifts the limit.
    pub fn set_download(&self, speed: impl Into<Option<ByteRate>>) -> Result<(), BuildError> {
        check_speed("download", speed.into()).map(|speed| self.links.download.set_speed(speed))
    }

    /// Changes the speed of request bodies, those under way included. `None` lifts the limit.
    pub fn set_upload(&self, speed: impl Into<Option<ByteRate>>) -> Result<(), BuildError> {
        check_speed("upload", speed.into()).map(|speed| self.links.upload.set_speed(speed))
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

    fn key(&self) -> Option<&Key> {
        self.key.as_ref()
    }

    fn admit(&self, request: &RequestHead<'_>, _: Priority) -> Admission<BandwidthPermit> {
        let key = self.key.as_ref().map_or(Ok(KeyId::EVERYONE), |key| key.id(request));
        key.map(|key| BandwidthPermit { key, links: self.links.clone() }).into()
    }

    fn activate(&self) {
        let Links { upload, download, .. } = &*self.links;
        for (link, speed) in [(upload, self.upload), (download, self.download)] {
            link.limiter.set_max_keys(self.max_keys);
            link.set_speed(speed);
        }
    }

    fn gauges(&self) -> Gauges {
        let limiters = [&self.links.download.limiter, &self.links.upload.limiter];
        let speed = limiters.iter().find_map(|limiter| limiter.limits().first().copied());
        let limits = limiters.iter().zip(["down", "up"]).filter_map(|(limiter, direction)| {
            let speed = describe_speed(limiter.limits().first()?.rate());
            Some(format!("{speed} {direction}"))
        });
        Gauges {
            limits: limits.collect(),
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
    links: Arc<Links>,
}

impl Permit for BandwidthPermit {
    fn pace(&mut self, direction: Direction, pacers: &mut Pacers) {
        let Links { upload, download, reporter } = &*self.links;
        let link = if direction == Direction::Upload { upload } else { download };
        if link.is_limited() && !reporter.is_shadow() {
            pacers.add(Pacer::new(link.clone(), self.key, reporter.clone()));
        }
    }

    fn on_head<B>(&mut self, _: &mut Response<B>, _: Outcome) -> bool {
        false
    }
}
