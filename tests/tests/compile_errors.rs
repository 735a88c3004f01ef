//! Mistakes that do not compile, and the advice that the compiler gives for each.
//!
//! The test compiles this file again with `mistakes` switched on. It looks only for our own words,
//! so that it does not depend on how a version of rustc lays out its messages.

use std::process::Command;

#[cfg(weir_compile_errors)]
mod mistakes {
    use tower::{Layer, Service, service_fn};
    use tower_weir::guard::{Admission, Guard, RequestHead};
    use tower_weir::{Priority, Rate, RateLimitLayer};

    fn a_service_that_is_not_http() {
        fn serve(_: impl Service<u32>) {}
        let double = service_fn(|n: u32| async move { Ok::<_, ()>(n * 2) });
        serve(RateLimitLayer::new(Rate::per_second(1)).layer(double));
    }

    fn a_header_name_as_a_key() {
        RateLimitLayer::builder(Rate::per_second(1)).key("x-api-key");
    }

    struct Open;

    impl Guard for Open {
        type Permit = bool;

        fn admit(&self, _: &RequestHead<'_>, _: Priority) -> Admission<bool> {
            Admission::Admit(true)
        }
    }
}

#[test]
fn each_error_names_its_fix() {
    let mut cargo = Command::new(env!("CARGO"));
    // Some build scripts run again when these change, which would rebuild their crates.
    for (name, _) in std::env::vars() {
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    let output = cargo
        .args(["rustc", "--offline", "--profile=check", "--test=compile_errors"])
        .args(["--", "--cfg=weir_compile_errors"])
        .output()
        .unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    for advice in [
        "for any other service, call `.errors()` on the layer",
        "use `key::header(name)`",
        "use `()` if an admitted request holds nothing",
    ] {
        assert!(errors.contains(advice), "no {advice:?} in:\n{errors}");
    }
}
