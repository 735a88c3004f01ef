//! Every `toml` block of the manual is a sound policy, or a file that one of them names.

use std::fs;
use std::path::Path;

use tower_weir::PolicyLayer;
use tower_weir::policy::PolicyFile;

/// Each block's place and text, except for pieces of `Cargo.toml`.
pub(crate) fn policies() -> Vec<(String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let pages = [root.clone(), root.join("docs")]
        .into_iter()
        .flat_map(|folder| fs::read_dir(folder).unwrap());
    let pages = pages
        .map(|page| page.unwrap().path())
        .filter(|page| page.extension().is_some_and(|kind| kind == "md"));
    let mut blocks = Vec::new();
    for page in pages {
        let text = fs::read_to_string(&page).unwrap();
        let mut lines = (1..).zip(text.lines());
        while let Some((number, _)) = lines.find(|(_, line)| line.trim() == "```toml") {
            let block = lines.by_ref().take_while(|(_, line)| line.trim() != "```");
            let block: String = block.flat_map(|(_, line)| [line, "\n"]).collect();
            if !block.contains("dependencies]") && !block.contains("tower-weir =") {
                blocks.push((format!("{}:{number}", page.display()), with_environment(&block)));
            }
        }
    }
    blocks
}

/// Gives each variable a default that suits its name.
fn with_environment(block: &str) -> String {
    let mut pieces = block.split("${");
    let mut text = pieces.next().unwrap().to_owned();
    for piece in pieces {
        let (name, rest) = piece.split_once('}').unwrap();
        let default = match name {
            _ if name.contains(":-") => "",
            _ if name.contains("REDIS_URL") => ":-redis://127.0.0.1",
            _ if name.contains("URL") => ":-http://127.0.0.1",
            _ => &format!(":-the-value-of-{name}-which-is-long"),
        };
        text += &format!("${{{name}{default}}}{rest}");
    }
    text
}

#[test]
fn every_policy_in_the_manual_is_sound() {
    let folder = tempfile::tempdir().unwrap();
    let mut policies = policies();
    // A block that starts with `# NAME.toml` is a file for the others to read.
    policies.retain(|(_, text)| {
        let name = text.lines().next().and_then(|line| line.strip_prefix("# "));
        let name = name.filter(|name| name.ends_with(".toml") && !name.contains([' ', '/']));
        let other_file = name.filter(|name| *name != "weir.toml");
        other_file.inspect(|name| fs::write(folder.path().join(name), text).unwrap()).is_none()
    });
    assert!(policies.len() >= 5);
    let mistakes = policies.iter().filter_map(|(place, text)| {
        let path = folder.path().join("weir.toml");
        fs::write(&path, text).unwrap();
        let error = PolicyFile::read(path).and_then(|file| PolicyLayer::check(&file)).err()?;
        Some(format!("{place}: {error}\n"))
    });
    assert_eq!(mistakes.collect::<String>(), "");
}
