//! Compiles and runs the Rust code in the manual.
