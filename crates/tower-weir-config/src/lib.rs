//! The policy file of [tower-weir](https://docs.rs/tower-weir). Apps depend on `tower-weir`.
//!
//! The text of a [`SourceFile`] is parsed into a [`PolicyFile`], or into a [`PolicyError`] that names the line.
//! A [`Matcher`] finds the tables that apply to a request. A [`WatchList`] says when to read the
//! file again.

#[macro_use]
mod macros;

mod callers;
mod environment;
mod error;
mod explain;
mod file;
mod gateway;
mod jwt;
mod matching;
mod mock;
mod redact;
mod rules;
#[cfg(test)]
mod schema;
mod source;
mod value;
mod watch;

pub use callers::{CallerError, CallersFile};
pub use error::PolicyError;
pub use explain::{nearest, unknown};
pub use file::*;
pub use gateway::*;
pub use jwt::{JwksLocation, JwtTable};
pub use matching::{
    HeaderTest, HostPattern, Match, Matcher, Matches, PathPattern, Prefix, normalize,
};
pub use mock::*;
pub use rules::*;
pub use source::SourceFile;
pub use value::*;
pub use watch::{WatchList, Watcher};
