//! Keys from the claims of a verified JSON Web Token.
//!
//! A header is whatever the caller says, so a made-up value buys a fresh allowance. A claim of a
//! token that your issuer signed cannot be made up. [`Jwt`] verifies the bearer token with a secret,
//! a public key, or a JWK Set that rotates, and [`Jwt::claim`] is a [key](crate::key) for any layer.
//!
//! ```
//! use axum::{Router, routing::get};
//! use tower_weir::jwt::Jwt;
//! use tower_weir::{Rate, RateLimitLayer, key};
//!
//! # let secret = "at least thirty-two bytes, kept out of the code";
//! let jwt = Jwt::secret(secret).issuer("https://login.example.com").build()?;
//! let per_user = RateLimitLayer::builder(Rate::per_second(20))
//!     .key(jwt.claim("sub").or(key::client_ip()))
//!     .build()?;
//! let app: Router = Router::new().route("/", get("hello")).layer(per_user);
//! # Ok::<(), tower_weir::BuildError>(())
//! ```
//!
//! A token that does not verify is a missing key, so above it is counted by its address. It is not
//! refused: authentication stays the app's job. In a policy file, the same is `[jwt]` and
//! `key = "jwt:sub | client-ip"`.

pub use tower_weir_jwt::{Jwt, JwtBuilder};
