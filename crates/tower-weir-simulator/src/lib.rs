//! Simulated services and callers, on which load shedders are judged.
//!
//! A [`Workload`] is a model of a service's resources and a list of calls. [`run`] sends the calls
//! through real tower layers, in tokio's virtual time. Workloads come from the named scenarios of
//! [`table`] or are drawn at [`random`], and each of those modules scores its own. Times are seconds.

pub mod distribution;
pub mod random;
mod resource;
mod run;
mod server;
pub mod table;
mod workload;

pub use resource::{Kind, Resource};
pub use run::{Instance, instance, play, run, unprotected};
pub use server::{Request, Server};
pub use workload::{Attempt, Call, Claim, Fate, Id, Workload, share};
