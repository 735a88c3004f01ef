//! `weir check`.

use std::path::Path;

use tower_weir_gateway::PolicyFile;

use crate::{Failure, report};

pub(crate) fn run(path: &Path) -> Result<(), Failure> {
    let extension = path.extension().unwrap_or_default();
    let is_description =
        ["yaml", "yml", "json"].iter().any(|it| extension.eq_ignore_ascii_case(it));
    let file = PolicyFile::read_non_empty(path).inspect_err(|_| {
        if is_description {
            eprintln!("note: `check` reads TOML policies; `weir mock` serves an API description");
        }
    })?;
    let mut findings = tower_weir_gateway::check(&file)?;
    findings.mock_warnings.iter().for_each(|flaw| eprintln!("warning: {flaw}"));
    if let Some(last) = findings.unreachable.pop() {
        findings.unreachable.iter().for_each(|route| report(route));
        return Err(last.into());
    }
    let only_rules = file.route.is_empty() && file.mock.is_empty();
    let note =
        if only_rules { " for the library; `weir run` also needs a `[[route]]`" } else { "" };
    println!("{} is valid{note}", path.display());
    Ok(())
}
