//! A value that knows its place in the file.

use std::fmt;
use std::ops::{Deref, Range};

use serde::{Deserialize, Deserializer};

/// A value or table that a [`SourceFile`](crate::SourceFile) can point at. Equality ignores the place.
///
/// It cannot be the item of a [`List`](crate::List): put the list inside it.
#[derive(Clone, Default)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(transparent, inline, description = ""))]
pub struct Located<T> {
    value: T,
    #[cfg_attr(test, schemars(skip))]
    pub(crate) span: Range<usize>,
}

impl<T> Deref for Located<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: PartialEq> PartialEq for Located<T> {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl<T: fmt::Debug> fmt::Debug for Located<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.value.fmt(f)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Located<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let spanned = toml::Spanned::deserialize(input)?;
        Ok(Self { span: spanned.span(), value: spanned.into_inner() })
    }
}
