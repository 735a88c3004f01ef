//! The `callers` file.

use std::fs;
use std::sync::Arc;

use parking_lot::Mutex;
use tempfile::TempDir;
use tower_weir::policy::PolicyError;
use tower_weir::{Clock, EventKind, PolicyLayer};
use tower_weir_tests::until;

use crate::support::{App, table};

/// `printf %s test | sha256sum`
const HASH_OF_TEST: &str = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08";

fn policy(keys: &str) -> String {
    table("rate_limit", &format!("name = 'a'; rate = '1/day'; callers = 'callers.toml'; {keys}"))
        + &table("rate_limit.plan", "name = 'paid'; rate = '5/day'")
        + &table("rate_limit.plan", "name = 'office'; rate = '6/day'; client_ip = '192.0.2.0/24'")
}

/// A policy with a `callers` file, and how each reload ended.
struct Files {
    app: App,
    folder: TempDir,
    reloads: Arc<Mutex<Vec<String>>>,
}

impl Files {
    fn load(policy: &str, callers: &str) -> Result<Self, PolicyError> {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("weir.toml"), policy).unwrap();
        fs::write(folder.path().join("callers.toml"), callers).unwrap();
        let reloads = Arc::<Mutex<Vec<_>>>::default();
        let seen = reloads.clone();
        let builder = PolicyLayer::builder().clock(Clock::tokio());
        let builder = builder.on_event(move |event| match &event.kind {
            EventKind::Reloaded => seen.lock().push("reloaded".into()),
            EventKind::ReloadFailed { cause } => seen.lock().push(cause.clone()),
            _ => {}
        });
        let app = App::behind(builder.watch(folder.path().join("weir.toml"))?);
        Ok(Self { app, folder, reloads })
    }

    /// Writes a file, and waits for a reload that ends with these words.
    async fn change(&self, name: &str, text: &str, words: &str) {
        self.reloads.lock().clear();
        fs::write(self.folder.path().join(name), text).unwrap();
        until(words, || self.reloads.lock().iter().any(|outcome| outcome.contains(words))).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_gets_its_plan_or_its_rate() {
    let callers = format!(
        "\u{feff}# customers\r\nacme = 'paid'\r\n'a b' = '3/day'\n' SHA256:{} ' = '7/month'\n\
         both = [\n  '9/day', # = a day\n  '2/h',\n]\nfree = 'Unlimited'\nshut = '0/s'\n\
         '198.51.100.0/24' = 'paid'\n'198.51.100.7' = '4/day'\n'${{CARGO_PKG_NAME}}' = '8/day'",
        HASH_OF_TEST.to_uppercase()
    );
    let files = Files::load(&policy("key = 'query:k | client-ip'"), &callers).unwrap();
    for (request, admitted) in [
        ("/?k=acme", 5),
        ("/?k=a%20b peer=192.0.2.1", 3),
        ("/?k=test", 7),
        ("/?k=both", 2),
        ("/?k=free", 100),
        ("/?k=shut", 0),
        (concat!("/?k=", env!("CARGO_PKG_NAME")), 8),
        ("/ peer=198.51.100.1", 5),
        ("/ peer=198.51.100.7", 4),
        ("/?k=stranger peer=192.0.2.1", 6),
        ("/?k=Acme", 1),
        ("/?k=198.51.100.7", 1),
        (&format!("/?k=sha256:{HASH_OF_TEST}"), 1),
    ] {
        assert_eq!(files.app.admitted(request).await, admitted, "{request}");
    }
}

#[test]
fn a_mistake_is_given_its_line_and_shows_no_key() {
    let many: String = (0..5_000).map(|number| format!("key-{number} = 'paid'\n")).collect();
    for (line, words) in [
        ("SECRET = 'piad'", "did you mean `paid`?"),
        ("SECRET = 'gold'", "expected one of `paid`, `office`"),
        ("'SECRET' = '5/eon'", "\"5/eon\""),
        ("'SECRET' = 5", "with the quotes"),
        ("'SECRET' = []", "with the quotes"),
        ("SECRET.1 = 'paid'", "with the quotes"),
        ("[SECRET]", "with the quotes"),
        ("paid = 'sk-SECRET-7'", "unknown plan or rate"),
        ("SECRET,paid", "`=`"),
        ("'sha256:SECRET' = 'paid'", "64 hexadecimal digits"),
        ("'' = 'paid'", "empty"),
        ("key-7 = '1/s'", "duplicate key"),
        (&format!("'sha256:{HASH_OF_TEST}' = '1/s'"), "duplicate key"),
    ] {
        let callers = format!("test = 'paid'\n{many}{line}\n");
        let error = Files::load(&policy("key = 'header:k'"), &callers).err().expect(line);
        let printed = format!("{error} {:?}", error.excerpt());
        assert!(printed.contains("callers.toml:5002:") && printed.contains(words), "{printed}");
        assert!(!printed.contains("SECRET"), "{printed}");
    }
    for (keys, words) in [("key = 'client-ip'", "list addresses"), ("", "list addresses")] {
        let error = Files::load(&policy(keys), "acme = 'paid'").err().unwrap();
        assert!(error.cause().contains(words), "{error}");
    }
}

#[tokio::test]
async fn the_file_is_reloaded_by_itself_and_a_bad_one_changes_nothing() {
    let files = Files::load(&policy("key = 'header:k'"), "a = '3/month'").unwrap();
    let rule = files.app.policy.handle().rate_limit("a").unwrap();
    assert_eq!(files.app.admitted("/ k=a").await, 3);

    files.change("callers.toml", "a = '5/month'\nb = 'paid'\nc = 'paid'", "reloaded").await;
    assert_eq!([files.app.admitted("/ k=a").await, files.app.admitted("/ k=b").await], [2, 5]);

    files.change("callers.toml", "c = 'gold'", "callers.toml:1:5").await;
    files.change("callers.toml", "", "is empty").await;
    assert_eq!(files.app.admitted("/ k=c").await, 5);

    rule.set_shadow(true);
    files.change("callers.toml", "# nobody", "reloaded").await;
    assert_eq!(files.app.admitted("/ k=d").await, 100, "the rule was rebuilt");
}

#[tokio::test]
async fn a_new_plan_works_whichever_file_has_it_first() {
    let old = policy("key = 'header:k'");
    let new = old.clone() + &table("rate_limit.plan", "name = 'gold'; rate = '9/day'");
    let files = Files::load(&old, "# nobody").unwrap();
    files.change("callers.toml", "a = 'gold'", "unknown plan").await;
    files.change("weir.toml", &new, "reloaded").await;
    assert_eq!(files.app.admitted("/ k=a").await, 9);

    files.change("weir.toml", &old.replace("1/day", "2/day"), "unknown plan").await;
    fs::write(files.folder.path().join("callers.toml"), "a = 'paid'").unwrap();
    let handle = files.app.policy.handle();
    until("the policy loads", || handle.rate_limit("a").unwrap().plan("gold").is_none()).await;
    assert_eq!(files.app.admitted("/ k=z").await, 2);
}

#[tokio::test]
async fn a_file_that_arrives_while_the_reload_fails_for_lack_of_it_is_noticed() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("weir.toml");
    let callers = folder.path().join("callers.toml");
    fs::write(&path, "# no rules yet").unwrap();
    let builder = PolicyLayer::builder().on_event(move |event| {
        if let EventKind::ReloadFailed { .. } = event.kind {
            fs::write(&callers, "acme = 'paid'").unwrap();
        }
    });
    let layer = builder.watch(&path).unwrap();
    fs::write(&path, policy("key = 'query:k'")).unwrap();
    until("the rule", || layer.handle().rate_limit("a").is_some()).await;
}
