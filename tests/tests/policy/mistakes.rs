//! What is refused, in which words, and what is only another spelling.

use tower_weir::policy::{PolicyError, PolicyFile};
use tower_weir::{PolicyLayer, Rate};

use crate::support::{App, table};

fn mistake(text: &str) -> PolicyError {
    PolicyLayer::check(&match text.parse::<PolicyFile>() {
        Ok(file) => file,
        Err(error) => return error,
    })
    .expect_err(text)
}

/// Checks that the last line of each is blamed, in these words.
fn assert_blamed(cases: &[(String, &str)]) {
    let wrong = cases.iter().filter_map(|(text, words)| {
        let error = mistake(text);
        let right = error.line() == Some(text.lines().count()) && error.cause().contains(words);
        (!right).then(|| format!("{text}\n=> {error}\n"))
    });
    let wrong: String = wrong.collect();
    assert!(wrong.is_empty(), "{wrong}");
}

#[test]
fn a_mistake_in_a_rate_limit_is_given_its_line_and_its_remedy() {
    let rule = |keys| table("rate_limit", &format!("rate = '5/s'; {keys}"));
    assert_blamed(&[
        (rule("brust = 5"), "unknown key `brust`; did you mean `burst`?"),
        (rule("methods = ['GET']"), "did you mean `method`?"),
        (rule("colour = 1"), "expected one of `path`, `prefix`"),
        (table("rate_limit", "rate = '100'"), "\"100/s\""),
        (table("rate_limit", "rate = 100"), "\"100/s\""),
        (table("rate_limit", "rate = 100/s"), "quote"),
        (rule("prefix = '/api/*'"), "write `prefix = \"/api\"`"),
        (rule("path = '/api/**'"), "write `prefix = \"/api\"`"),
        (rule("prefix = '/api/{*rest}'"), "write `prefix = \"/api\"`"),
        (rule("prefix = 'api'"), "did you mean \"/api\"?"),
        (rule("path = '/users/:id'"), "write `:id` as `{id}`"),
        (rule("path = '/a/*/b'"), "write `{name}`"),
        (rule("path = '/a?b=1'"), "did you mean \"/a\"?"),
        (rule("path = []"), "the list is empty"),
        (rule("method = ['GET', 'PSOT']"), "did you mean \"POST\"?"),
        (rule("method = 'GET, POST'"), "[\"GET\", \"POST\"]"),
        (rule("host = 'https://a.test/'"), "as in \"a.test\""),
        (rule("headers = { x = '*' }"), "write `true`"),
        (rule("headers = ['x']"), "`headers` takes a table"),
        (rule("burst = -1"), "`burst` takes a whole number, 0 or more, not `-1`"),
        (rule("burst = 'many'"), "`burst` takes a whole number, 0 or more, not text"),
        (rule("shadow = 'yes'"), "`true` or `false`"),
        (rule("cost = 10"), "a cost of 10 never fits: the limit admits 5 at once"),
        (rule("wait = 2"), "2 needs a unit, as in \"2s\""),
        (rule("algorithm = 'sliding'"), "did you mean `sliding-window`?"),
        (rule("algorithm = 'fixed-window'; burst = 5"), "fixed-window limit has no such setting"),
        (rule("nodelay = true"), "token-bucket limit has no such setting"),
        (rule("warm_up = '1s'"), "token-bucket limit has no such setting"),
        (rule("key = 'heder:x-key'"), "did you mean `header:x-key`?"),
        (rule("key = 'ip'"), "did you mean `client-ip`?"),
        (rule("path = '/{user}'; key = 'param:usr'"), "did you mean \"param:user\"?"),
        (rule("allow = ['a-key']"), "list addresses or networks"),
        (rule("name = 'naïve'"), "printable ASCII"),
        (rule("fallback = { staus = 503 }"), "did you mean `status`?"),
        (rule("fallback = { status = 99 }"), "from 200 to 599"),
        (rule("priority = [{ level = 'critcal' }]"), "did you mean `critical`?"),
        (rule("also = [{ rate = '1/eon' }]"), "invalid `rate`"),
        (rule("plan = [{ name = 'a', rate = '1/s' }]"), "whom the plan is for"),
        (rule("count_if = 401; count_bytes = true"), "only one of"),
        (rule("shared = 'exact'"), "[redis]"),
        (rule("trusted_proxies = []"), "belongs at the top of the file"),
        (rule("name = '${WEIR_TEST_UNSET}'"), "`WEIR_TEST_UNSET` is not set"),
        (rule("name = “a”"), "curly quotes"),
        (rule("rate = '6/s'"), "duplicate key"),
        (rule("name = 'a'") + &rule("name = 'a'"), "already names the `[[rate_limit]]` on line 1"),
    ]);
}

#[test]
fn a_mistake_elsewhere_is_given_its_line_and_its_remedy() {
    assert_blamed(&[
        ("[[rate-limits]]".into(), "did you mean `rate_limit`?"),
        ("```toml".into(), "Markdown fence"),
        ("[[breaker]]".into(), "did you mean `circuit_breaker`?"),
        ("\n[load_shed]".into(), "write `[[load_shed]]`"),
        ("\n[[redis]]".into(), "write `[redis]`"),
        ("\n[[gateway.tls]]".into(), "write `[gateway.tls]`"),
        ("gateway.tls = ['a.pem', 'b.pem']".into(), "`tls` takes a table, not a list"),
        ("gateway.tls = [{ cert = 'a', key = 'b' }]".into(), "`tls` takes a table, not a list"),
        ("gateway.threads = 10000000".into(), "from 1 to 1024"),
        ("gateway.max_connections = 99999999999".into(), "from 1 to 4294967295"),
        ("gateway.max_body_size = 5".into(), "`max_body_size`; expected one of"),
        (table("rate_limit", "deny = ['192.0.2.1']"), "`deny`; expected one of"),
        ("\n[[concurrency]]".into(), "needs the key `max`"),
        ("trusted_proxies = ['10.0.0.0/33']".into(), "not an address or a network"),
        ("[redis]\nurl = 'redis://db'\ntimeout = '0s'".into(), "invalid `timeout`"),
        ("[redis]\nurl = 'rediss://db'\nca_certificates = 'none.pem'".into(), "none.pem"),
        ("client_ip_header = 'x-real-ip'".into(), "`trusted_proxies`"),
        ("exempt = { paths = '/a' }".into(), "did you mean `path`?"),
        (table("circuit_breaker", "failure_ratio = 50"), "half is 0.5 or \"50%\""),
        (table("circuit_breaker", "open_for = '1m'; probes = 0"), "invalid `probes`"),
        (table("circuit_breaker", "window = '1s'; window_calls = 5"), "only one of"),
        (table("circuit_breaker", "classify = { failure = 'unavailble' }"), "`unavailable`?"),
        (table("bandwidth", "download = '0B/s'"), "no body would end"),
        (table("alert", "url = 'https://a.test'; format = 'slak'"), "did you mean `slack`?"),
    ]);
}

#[test]
fn what_can_have_no_effect_fails_the_check_and_still_loads() {
    let rule = |keys: &str| table("rate_limit", &format!("rate = '9/s'; key = 'header:k'; {keys}"));
    let plans = |first: &str, second: &str| {
        let plan = |name, keys| format!("{{ name = '{name}', rate = '0/s', {keys} }}");
        rule(&format!("plan = [{}, {}]", plan("a", first), plan("b", second)))
    };
    for (text, words) in [
        (
            plans("keys = ['SECRET']", "keys = ['x', 'SECRET']"),
            "key 2 of plan \"b\" gets plan \"a\"",
        ),
        (plans("client_ip = '10.0.0.0/8'", "client_ip = '10.1.0.0/16'"), "network 10.1.0.0/16"),
        (plans("headers = { x = true }", "headers = { x = '1' }"), "every caller of plan"),
        (plans("keys = 'x'", "keys = 'SECRET'") + "allow = 'SECRET'", "is in `allow` too"),
        (rule("cost = [2, { path = '/a', cost = 3 }]"), "entry 2 of `cost` can never match"),
        (rule("priority = [{ level = 'low' }, { level = 'high', path = '/a' }]"), "`priority`"),
    ] {
        let error = mistake(&text);
        assert!(error.cause().contains(words) && !error.cause().contains("SECRET"), "{error}");
        text.parse::<PolicyLayer>().unwrap();
    }
    for sound in [
        plans("keys = 'x', client_ip = '10.0.0.0/8'", "keys = 'x'"),
        plans("client_ip = '10.1.0.0/16'", "client_ip = '10.0.0.0/8'"),
        plans("keys = 'x'", "client_ip = '10.0.0.0/8'"),
    ] {
        PolicyLayer::check(&sound.parse().unwrap()).unwrap();
    }
}

#[test]
fn secrets_stay_out_of_errors() {
    for text in [
        "[[alert]]\nurl = 'hooks.test/SECRET'",
        "[[alert]]\nurl = 'https://hooks.test/SECRET",
        "[[alert]]\nulr = 'https://hooks.test/SECRET'",
        "alert = ['https://hooks.test/SECRET']",
        "redis = 'redis://:SECRET@db'",
        "[redis]\nurl = 'rdis://:SECRET@db'",
        "[[rate_limit]]\nrate = '1/s'\nallow = 'SECRET'",
        "[redis]\nurl = redis://:SECRET@db",
        "[redis]\nurl = 'rdis://:SECRET/#@db' # was SECRET",
        "redis = { url = 'redis://:SECRET@db', timeout = 'soon' }",
        "gateway.listen = 'redis://:SECRET@db'",
        "gateway.tls = { cert = 'a', key = '-----BEGIN PRIVATE KEY-----SECRET' }",
        "gateway.admin = \"\"\"\nSECRET=\nSECRET=\u{1}\n\"\"\"",
        "[[rate_limit]]\nkey = 'sk-SECRET-7'",
        "[[rate_limit]]\nkey = 'header:authorization Bearer SECRET'",
        "[[rate_limit]]\n'sk-SECRET-7' = 'paid'",
        "[[route]]\nrequest_headers.remove = 'Authorization: SECRET'",
        "SECRET",
    ] {
        let error = mistake(text);
        let printed = format!("{error} {error:?} {:?}", error.excerpt());
        assert!(!printed.contains("SECRET"), "{printed}");
    }
    let error = mistake(&table("load_shed", "wait = '${CARGO_PKG_NAME}'"));
    assert!(error.cause().contains("\"${CARGO_PKG_NAME}\" is not a time"), "{error}");
}

#[test]
fn a_huge_line_gets_a_short_error() {
    for text in [
        format!("a=[{}", "1,".repeat(4_000_000)),
        format!("a=[{}}}", "1,".repeat(10_000)),
        table("load_shed", &format!("wait = '{}'", "x".repeat(100_000))),
    ] {
        let mut error = None;
        let memory = allocation_counter::measure(|| error = Some(mistake(&text)));
        assert!(memory.bytes_max < 50 << 20, "{memory:?}");
        let error = error.unwrap();
        assert!(format!("{error}{}", error.excerpt().unwrap()).len() < 1_000, "{error}");
    }
}

#[test]
fn limits_of_size_and_nesting_are_stated() {
    for (text, words) in [
        ("#".repeat(9 << 20), "larger than 8 MiB"),
        (format!("exempt = {}", "[".repeat(100_000)), "recurs"),
        ("[[load_shed]]\n".repeat(10_001), "at most 10000 rules"),
        (table("load_shed", &format!("path = '{}'", "/a".repeat(65))), "at most 64 segments"),
    ] {
        let error = mistake(&text);
        assert!(error.cause().contains(words), "{error}");
    }
}

#[test]
fn errors_name_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("weir.toml");
    let error = || PolicyLayer::watch(&path).unwrap_err().to_string();
    assert!(error().contains("weir.toml: cannot be read"), "{}", error());
    std::fs::write(&path, b"# fine\n# caf\xe9\n").unwrap();
    assert!(
        error().ends_with("weir.toml:2:6: this is not UTF-8; save the file as UTF-8"),
        "{}",
        error()
    );
}

#[tokio::test(start_paused = true)]
async fn ordinary_spellings_are_no_mistakes() {
    for rate in ["100/s", "100 / second", "100r/s", "${WEIR_TEST_UNSET:-100}/s"] {
        let keys =
            "method = ' Post'; host = 'API.Test'; headers = { X-Plan = 'free' }; key = 'CLIENT_IP'";
        let text = table(
            "rate_limit",
            &format!("name = '${{CARGO_PKG_NAME}}'; rate = '{rate}'; burst = 1; {keys}"),
        );
        let app = App::new(&format!("\u{feff}{}", text.replace('\n', "\r\n")));
        let rule = app.policy.handle().rate_limit(env!("CARGO_PKG_NAME")).unwrap();
        assert_eq!(rule.limits()[0].rate(), Rate::per_second(100));
        assert_eq!(app.admitted("POST / host=api.test x-plan=free").await, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_variable_can_give_a_number_or_a_switch_and_text_stays_text() {
    let keys = "name = '${WEIR_TEST_UNSET:-7}'; max = '${WEIR_TEST_UNSET:-0}'";
    let app =
        App::new(&table("concurrency", &format!("{keys}; shadow = '${{WEIR_TEST_UNSET:-false}}'")));
    assert_eq!(app.refuser("/").await.as_deref(), Some("7"));
    assert_blamed(&[(table("concurrency", "max = '${WEIR_TEST_UNSET:-many}'"), "a whole number")]);
}

#[test]
fn no_cut_or_damaged_file_panics() {
    let example = crate::manual::policies()
        .into_iter()
        .map(|(_, text)| text)
        .max_by_key(String::len)
        .unwrap();
    let (mut random, mut refused) = (fastrand::Rng::with_seed(6), 0);
    for _ in 0..300 {
        let mut damaged: Vec<_> = example.chars().collect();
        let at = random.usize(..damaged.len());
        match random
            .choice(['é', '{', '}', '*', '/', '"', '0', '-', '$', '\n', '[', '~', '~'])
            .unwrap()
        {
            '~' => damaged.truncate(at),
            other => damaged[at] = other,
        }
        let checked = String::from_iter(damaged).parse().and_then(|file| PolicyLayer::check(&file));
        refused += usize::from(checked.is_err_and(|error| error.excerpt().is_some()));
    }
    assert!(refused > 100, "{refused}");
}
