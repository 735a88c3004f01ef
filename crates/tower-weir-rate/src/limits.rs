//! A list of limits on one request.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use tower_weir_core::BuildError;

use crate::{Algorithm, Limit, Rate};

const MAX_LIMITS: usize = 16;

/// Up to 16 limits that are charged all or none. With none, everything is admitted.
///
/// A [`Rate`], a [`Limit`], or an array or `Vec` of either converts into it. Converting a single
/// limit and cloning do not allocate.
///
/// ```
/// # use tower_weir_rate::{Limit, Limits, Rate};
/// let free = Limits::from([Rate::per_second(10).into(), Limit::calendar_month(1_000)]);
/// assert_eq!(free[1].to_string(), "1000/month");
///
/// let unlimited = Limits::default();
/// assert!(unlimited.is_empty());
/// ```
#[derive(Clone, Default, PartialEq)]
pub struct Limits(List);

#[derive(Clone, Default, PartialEq)]
enum List {
    #[default]
    Empty,
    One(Limit),
    Many(Arc<[Limit]>),
}

impl Limits {
    /// Reports the first setting that cannot work.
    #[inline]
    pub fn check(&self) -> Result<(), BuildError> {
        if self.len() > MAX_LIMITS {
            let problem = format!("{} limits on one request are over {MAX_LIMITS}", self.len());
            return Err(BuildError::new("limits", problem));
        }
        self.iter().try_for_each(Limit::check)
    }

    /// Whether customers are billed by these, which a calendar month is taken to mean.
    #[inline]
    pub(crate) fn is_billed(&self) -> bool {
        self.iter().any(|limit| matches!(limit.algorithm(), Algorithm::CalendarMonth { .. }))
    }

    fn from_slice(limits: &[Limit]) -> Self {
        Self(match limits {
            [] => List::Empty,
            [limit] => List::One(*limit),
            _ => List::Many(limits.into()),
        })
    }
}

impl Deref for Limits {
    type Target = [Limit];

    #[inline]
    fn deref(&self) -> &[Limit] {
        match &self.0 {
            List::Empty => &[],
            List::One(limit) => std::slice::from_ref(limit),
            List::Many(limits) => limits,
        }
    }
}

impl From<Rate> for Limits {
    #[inline]
    fn from(rate: Rate) -> Self {
        Limit::from(rate).into()
    }
}

impl From<Limit> for Limits {
    #[inline]
    fn from(limit: Limit) -> Self {
        Self(List::One(limit))
    }
}

impl<L: Into<Limit>> From<Vec<L>> for Limits {
    fn from(limits: Vec<L>) -> Self {
        limits.into_iter().collect()
    }
}

impl<L: Into<Limit>, const N: usize> From<[L; N]> for Limits {
    fn from(limits: [L; N]) -> Self {
        Self::from_slice(&limits.map(Into::into))
    }
}

impl<L: Into<Limit>> FromIterator<L> for Limits {
    fn from_iter<I: IntoIterator<Item = L>>(limits: I) -> Self {
        Self::from_slice(&limits.into_iter().map(Into::into).collect::<Vec<_>>())
    }
}

impl fmt::Debug for Limits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
