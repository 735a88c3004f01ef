//! Keys from the claims of a verified JSON Web Token, for the layers of
//! [tower-weir](https://docs.rs/tower-weir). Apps use it through the `jwt` feature of `tower-weir`.
//!
//! [`Jwt`] reads the bearer token of a request and looks it up in a cache. On a miss it checks the
//! signature against a key set, which a thread of its own keeps current if it is a file or a URL.

mod builder;
mod cache;
mod fetch;
mod jwt;
mod key_set;
mod refresh;
mod token;

pub use builder::JwtBuilder;
pub use jwt::Jwt;
