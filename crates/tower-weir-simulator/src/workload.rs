//! What a simulation is given, and what it gives back.

use crate::resource::Resource;

/// A service and every call that is made to it.
#[derive(Clone, Debug)]
pub struct Workload {
    /// What the service can run out of.
    pub resources: Vec<Resource>,
    /// How many copies of the service there are. Each has its own layer, and all share the resources.
    pub instances: usize,
    /// The calls, earliest first.
    pub calls: Vec<Call>,
}

impl Workload {
    /// Whether the work goes on after response heads.
    pub fn streams(&self) -> bool {
        self.calls.iter().any(|call| call.streams)
    }
}

/// One caller's request.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    /// When it is first sent.
    pub at: f64,
    /// The path, or its start if there is an `id`.
    pub route: &'static str,
    /// The path's last segment.
    pub id: Option<Id>,
    /// The instance that it goes to.
    pub instance: usize,
    /// The resource that it needs. With none, its work takes the same time under any load.
    pub resource: Option<usize>,
    /// The seconds that it takes on an idle service.
    pub work: f64,
    /// Whether the answer is a 500.
    pub fails: bool,
    /// Whether the response head comes at once, with the work done during the body.
    pub streams: bool,
    /// How long the caller waits for each attempt.
    pub patience: f64,
    /// Whether the caller says so, in `grpc-timeout`.
    pub sends_timeout: bool,
    /// How often the caller tries, at once, while it is refused or times out.
    pub attempts: u8,
    /// Whether it has the header `x-priority: critical`.
    pub is_critical: bool,
    /// The value of the header `x-tenant`.
    pub tenant: u16,
    /// What the caller should get.
    pub claim: Claim,
}

impl Call {
    /// An ordinary call that needs the first resource.
    pub fn new(at: f64, route: &'static str, work: f64, patience: f64) -> Self {
        Self {
            at,
            route,
            id: None,
            instance: 0,
            resource: Some(0),
            work,
            fails: false,
            streams: false,
            patience,
            sends_timeout: false,
            attempts: 1,
            is_critical: false,
            tenant: 0,
            claim: Claim::Ordinary,
        }
    }

    /// The request's path.
    pub fn path(&self) -> String {
        let route = self.route;
        match self.id {
            None => route.to_owned(),
            Some(Id::Number(number)) => format!("{route}/{number}"),
            Some(Id::Slug(number)) => {
                let letters = number.to_string().into_bytes();
                let slug: String = letters.iter().map(|digit| char::from(digit + 49)).collect();
                format!("{route}/{slug}")
            }
        }
    }
}

/// An id in a path.
#[derive(Clone, Copy, Debug)]
pub enum Id {
    /// Written in digits.
    Number(u32),
    /// Written in letters, so that it looks like a word.
    Slug(u32),
}

/// What a caller should get from a good shedder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// Nothing, as it leaves early for reasons of its own.
    None,
    /// An answer from a healthy service, and a prompt refusal or an answer from an overloaded one.
    Ordinary,
    /// An answer, however heavy the load.
    Favoured,
}

/// How an attempt ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// The service answered in time, if only with the error that the call was bound to get.
    Answered,
    /// A resource had no room for it.
    Rejected,
    /// The layer turned it away.
    Refused,
    /// The caller gave up.
    TimedOut,
}

/// One attempt at a call.
#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    /// The call.
    pub call: Call,
    /// When the attempt was sent.
    pub began: f64,
    /// When it ended.
    pub ended: f64,
    /// How it ended.
    pub fate: Fate,
}

impl Attempt {
    /// How long the caller waited.
    pub fn latency(&self) -> f64 {
        self.ended - self.began
    }
}

/// The share of these attempts that ended so, or `None` if there are none.
pub fn share<'a>(attempts: impl IntoIterator<Item = &'a Attempt>, fate: Fate) -> Option<f64> {
    let mut all = 0_u32;
    let matching = attempts.into_iter().inspect(|_| all += 1).filter(|it| it.fate == fate).count();
    (all > 0).then(|| matching as f64 / f64::from(all))
}
