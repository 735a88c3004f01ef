//! A `callers` file loads, or is refused with a line that exists.

#![no_main]

use libfuzzer_sys::fuzz_target;
use tower_weir_policy::PolicyLayer;

fuzz_target!(|bytes: &[u8]| {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let policy = format!(
        "[[rate_limit]]\nrate = '1/s'\nkey = 'header:k | client-ip'\ncallers = '{}'\n\
         plan = [{{ name = 'paid', rate = '5/s' }}]",
        file.path().display()
    );
    if let Err(error) = PolicyLayer::check(&policy.parse().unwrap()) {
        let lines = bytes.split(|&byte| byte == b'\n').count();
        assert!(error.line().is_none_or(|line| (1..=lines).contains(&line)), "{error}");
        assert!(!error.to_string().contains('\n'), "{error}");
        assert_eq!(error.line().is_some(), error.excerpt().is_some());
    }
});
