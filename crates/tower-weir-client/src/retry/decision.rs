//! Whether a failed try is followed by another. A client's layers and the gateway both decide here.

/// What is known once a try has failed.
#[derive(Clone, Copy, Debug)]
pub struct FailedTry {
    /// The answer rules out a retry.
    pub is_final: bool,
    /// The request never ran, or may run twice.
    pub is_safe: bool,
    /// The call may have another try, and there is a server to send it to.
    pub has_try_left: bool,
    /// Another try could start in time.
    pub has_time_left: bool,
    /// The request's body can be sent again.
    pub is_replayable: bool,
}

/// Why a call is not retried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each but the last is a field of `FailedTry`")]
pub enum NoRetry {
    Final,
    Unsafe,
    NoTryLeft,
    NoTimeLeft,
    NotReplayable,
    OverBudget,
}

impl FailedTry {
    /// `Ok` if the call is to be tried again. `withdraw` takes a retry from the budget, and is called
    /// only if nothing else stands in the way.
    pub fn decide(self, withdraw: impl FnOnce() -> bool) -> Result<(), NoRetry> {
        let require = |condition: bool, otherwise| condition.then_some(()).ok_or(otherwise);
        require(!self.is_final, NoRetry::Final)?;
        require(self.is_safe, NoRetry::Unsafe)?;
        require(self.has_try_left, NoRetry::NoTryLeft)?;
        require(self.has_time_left, NoRetry::NoTimeLeft)?;
        require(self.is_replayable, NoRetry::NotReplayable)?;
        require(withdraw(), NoRetry::OverBudget)
    }
}

impl NoRetry {
    /// A phrase for logs.
    pub fn describe(self) -> &'static str {
        match self {
            Self::Final => "the answer rules out a retry",
            Self::Unsafe => "it may have run, and is not idempotent",
            Self::NoTryLeft => "no try is left",
            Self::NoTimeLeft => "the next try would come too late",
            Self::NotReplayable => "its body is too large to keep",
            Self::OverBudget => "the retry budget is used up",
        }
    }
}
