//! A server's deadline, and the priority that its callers state.

mod service;

use std::fmt;
use std::time::Duration;

use http::request::Parts;
use tower_weir_core::key::{self, ClientIp};
use tower_weir_core::{
    Admission, AnyHandle, BuildError, CommonSettings, Guard, Handle, LayerKind, Permit, Priority,
    Reason, Refusal, RequestHead, common_settings,
};

pub use self::service::{DeadlineFuture, DeadlineService};
use crate::timeout;

type Prioritizer = Box<dyn Fn(&Parts) -> Priority + Send + Sync>;

/// Gives each request a deadline: the lesser of this layer's timeout and what the caller sent in
/// `grpc-timeout` or `x-request-timeout-ms`.
///
/// It answers 504 or `DEADLINE_EXCEEDED` if the response's head is not ready by then, and never
/// starts a request whose time has passed. The queues of the layers after it honour the deadline,
/// a handler reads it with `Deadline::current`, and outgoing calls inherit it.
///
/// ```
/// # use std::time::Duration;
/// # use tower_weir_client::DeadlineLayer;
/// let at_the_edge = DeadlineLayer::new(Duration::from_secs(2));
///
/// let behind_our_other_services = DeadlineLayer::builder(Duration::from_secs(2))
///     .trust_priority_from(["10.0.0.0/8"])
///     .build()?;
/// # Ok::<(), tower_weir_core::BuildError>(())
/// ```
#[derive(Clone, Debug)]
pub struct DeadlineLayer(Handle<DeadlineGuard>);

impl DeadlineLayer {
    /// Gives each request at most `timeout`, and believes no caller's priority.
    pub fn new(timeout: Duration) -> Self {
        Self::builder(timeout).assemble().expect("the default settings are valid")
    }

    /// A builder, for priorities and the rest.
    pub fn builder(timeout: Duration) -> DeadlineBuilder {
        let guard = DeadlineGuard { timeout, trusted: key::client_ip(), prioritize: None };
        DeadlineBuilder { settings: CommonSettings::default(), guard }
    }

    /// A handle that reads this layer's statistics.
    pub fn handle(&self) -> DeadlineHandle {
        self.0.clone().into()
    }
}

impl From<&DeadlineLayer> for AnyHandle {
    fn from(layer: &DeadlineLayer) -> Self {
        layer.0.clone().into()
    }
}

tower_weir_core::__guard_handle!(
    /// Reads the statistics of a running [`DeadlineLayer`]. A request that runs out of time counts
    /// as refused.
    DeadlineHandle,
    DeadlineGuard
);

/// Settings for a [`DeadlineLayer`].
#[derive(Debug)]
#[must_use]
pub struct DeadlineBuilder {
    settings: CommonSettings,
    guard: DeadlineGuard,
}

impl DeadlineBuilder {
    common_settings!(without refusals);

    /// Believes `x-request-priority` from these peers. Each is an address or a network, such as
    /// `10.0.0.0/8`. From any other peer the field is removed.
    pub fn trust_priority_from(mut self, peers: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.guard.trusted = self.guard.trusted.behind(peers);
        self
    }

    /// Says how much each request matters, for the layers after this one and for outgoing calls.
    /// A priority that is believed is in the request's extensions by then.
    pub fn priority(
        mut self,
        priority: impl Fn(&Parts) -> Priority + Send + Sync + 'static,
    ) -> Self {
        self.guard.prioritize = Some(Box::new(priority));
        self
    }

    /// The layer, or the setting that cannot work.
    pub fn build(self) -> Result<DeadlineLayer, BuildError> {
        timeout::check("timeout", self.guard.timeout)?;
        self.assemble()
    }

    fn assemble(self) -> Result<DeadlineLayer, BuildError> {
        let Self { settings, guard } = self;
        let blame = |error: BuildError| BuildError::new("trust_priority_from", error.problem());
        guard.trusted.check().map_err(blame)?;
        settings.build(LayerKind::Deadline, |_| Ok(guard)).map(DeadlineLayer)
    }
}

/// The settings of a running [`DeadlineLayer`]. It refuses a request whose time has passed.
pub struct DeadlineGuard {
    timeout: Duration,
    trusted: ClientIp,
    prioritize: Option<Prioritizer>,
}

/// A request that arrived in time.
#[derive(Debug)]
pub struct InTime;

impl Permit for InTime {}

impl Guard for DeadlineGuard {
    type Permit = InTime;

    fn admit(&self, request: &RequestHead<'_>, _: Priority) -> Admission<InTime> {
        if request.time_left().unwrap_or(self.timeout).min(self.timeout).is_zero() {
            return Admission::Refuse(Refusal::without_retry(Reason::DeadlineExceeded).into());
        }
        Admission::Admit(InTime)
    }
}

impl fmt::Debug for DeadlineGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeadlineGuard").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}
