//! The kinds of value that keys take.

mod key;
mod list;
mod located;
mod message;
mod scalar;
mod status;

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use serde::de;

pub use self::key::{KeyChoice, KeyPart};
pub use self::list::{List, OneOrMore};
pub use self::located::Located;
pub use self::message::{FixedResponse, HeaderName, HeaderValue, Headers, Method, Status};
pub use self::scalar::{FilePath, Network, Quantity, Secret, Share, Time};
pub use self::status::StatusPattern;

/// A visitor that parses a string with `T::from_str`. It passes on a bare number as text, so that
/// the error for `wait = 2` can ask for a unit.
pub(crate) struct FromStrVisitor<T> {
    example: &'static str,
    parsed: PhantomData<T>,
}

impl<T> FromStrVisitor<T> {
    pub(crate) fn expecting(example: &'static str) -> Self {
        Self { example, parsed: PhantomData }
    }
}

impl<T: FromStr<Err: fmt::Display>> de::Visitor<'_> for FromStrVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.example)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
        self.visit_str(&format!("{number:?}"))
    }
}

/// `Token_Bucket` and `token bucket` as `token-bucket`.
pub(crate) fn plain_word(text: &str) -> String {
    text.trim().to_ascii_lowercase().replace(['_', ' '], "-")
}
