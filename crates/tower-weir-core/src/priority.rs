//! How much a request matters.

/// How much a request matters when not all can be served. `Critical` is the greatest.
///
/// ```
/// # use tower_weir_core::Priority;
/// // For a builder's `priority`.
/// fn by_path(request: &http::request::Parts) -> Priority {
///     if request.uri.path() == "/pay" { Priority::Critical } else { Priority::Normal }
/// }
/// ```
///
/// One in a request's extensions is that request's priority in every layer that has no `priority`
/// of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Priority {
    /// Refused first: feeds, prefetches, batch work.
    Low,
    /// What a request is unless the layer is told otherwise.
    #[default]
    Normal,
    /// Served ahead of ordinary traffic.
    High,
    /// Refused last: payments, sign-ins.
    Critical,
}

impl Priority {
    /// Every priority, least first.
    pub const ALL: [Self; 4] = [Self::Low, Self::Normal, Self::High, Self::Critical];
}
