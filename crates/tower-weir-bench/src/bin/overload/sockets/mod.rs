//! The shedder on real servers, in real time.

mod cpu;
mod servers;
mod services;
mod wrk;

pub(crate) use self::cpu::cpu;
pub(crate) use self::services::{gunicorn, services};
pub(crate) use self::wrk::wrk;
