use http::Request;
use http::request::Parts;

use super::*;
use crate::{Exemption, SourceFile};

fn rule(keys: &str) -> Match {
    SourceFile::new(&keys.replace("; ", "\n")).parse::<Exemption>().unwrap().matching()
}

fn request(method: &str, target: &str, headers: &[(&str, &str)]) -> Parts {
    let request = Request::builder().method(method).uri(target);
    let request =
        headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    request.body(()).unwrap().into_parts().0
}

/// Whether the rule matches possibly, exactly and surely.
fn verdicts(keys: &str, request: &Parts) -> [bool; 3] {
    let matcher = Matcher::from_iter([rule(keys)]);
    let (possibly, exactly) = (matcher.possibly(request).count(), matcher.exactly(request).count());
    [possibly == 1, exactly == 1, matcher.surely(request)]
}

fn on_path(keys: &str, path: &str) -> [bool; 3] {
    verdicts(keys, &request("GET", path, &[]))
}

#[test]
fn a_respelled_path_is_limited_but_gains_nothing() {
    for path in ["//login", "/%6Cogin", "/%6cogin", "/x/../login", "/./login", "/x/%2E%2e/login"] {
        assert_eq!(on_path("path = '/login'", path), [true, true, false], "{path}");
    }
    for path in
        ["/login/", "/login;a=b", "/x/..;/login", "/x%2F..%2Flogin", "/login//../", "/login/."]
    {
        assert_eq!(on_path("path = '/login'", path), [true, false, false], "{path}");
    }
    for path in ["/login/x", "/logins", "/%256Cogin", "/", "*"] {
        assert_eq!(on_path("path = '/login'", path), [false; 3], "{path}");
    }
    assert_eq!(on_path("path = '/login'", "/login?next=/../x"), [true; 3]);
}

#[test]
fn letter_case_escapes_no_rule_and_gains_nothing() {
    for (keys, path) in [
        ("path = '/login'", "/Login"),
        ("path = '/login'", "//%4COGIN/"),
        ("prefix = '/Admin'", "/admin/x"),
        ("path = '/v{n}/{name}.json'", "/V2/a.JSON"),
        ("path = '/café'", "/CAF%C3%89"),
        ("path = '/École'", "/%c3%a9cole"),
    ] {
        assert_eq!(on_path(keys, path), [true, false, false], "{keys} {path}");
    }
    assert_eq!(on_path("path = '/shop.Stock/{method}'", "/shop.Stock/Check"), [true; 3]);
    assert_eq!(rule("path = '/users/{id}'").param("/USERS/Ab", "id").as_deref(), Some("Ab"));
}

#[test]
fn shadowing_is_found_with_a_few_comparisons_for_each_rule() {
    for pattern in ["/{tenant}/p#/{id}", "/p#-{id}", "/{id}.p#"] {
        let path = |number: u32| pattern.replace('#', &format!("{number:04}"));
        let rules = (0..2_000).chain([7]).map(|number| Match::any().path(&path(number)).unwrap());
        let compared = std::cell::Cell::new(0);
        let always_wins = |_| {
            compared.set(compared.get() + 1);
            true
        };
        assert!(Matcher::from_iter(rules).shadowed(always_wins).eq([(2_000, 7)]), "{pattern}");
        assert_eq!(compared.get(), 1);
    }
}

#[test]
fn dots_do_not_lead_out_of_a_limit_or_into_an_exemption() {
    for path in ["/api/../x", "/api/%2e%2e/x", "/api/..%2Fx", "/api/..;/x"] {
        let [possibly, _, surely] = on_path("prefix = '/api'", path);
        assert!(possibly && !surely, "{path}");
    }
    assert_eq!(on_path("prefix = '/api'", "/api/a%20b/.well-known"), [true; 3]);
}

#[test]
fn a_prefix_is_whole_segments() {
    for prefix in ["prefix = '/api'", "prefix = '/api/'"] {
        for (path, matches) in
            [("/api", true), ("/api/", true), ("/api/x", true), ("/apiary", false)]
        {
            assert_eq!(on_path(prefix, path), [matches; 3], "{prefix} {path}");
        }
    }
    assert_eq!(on_path("prefix = '/'", "/"), [true; 3]);
}

#[test]
fn paths_follow_axums_syntax() {
    for (pattern, path, matches) in [
        ("/", "/", true),
        ("/", "/a", false),
        ("/users/{id}", "/users/7", true),
        ("/users/{id}", "/users/", false),
        ("/users/{id}", "/users/7/posts", false),
        ("/v{n}/{name}.json", "/v2/a.json", true),
        ("/v{n}/{name}.json", "/v/a.json", false),
        ("/files/{*rest}", "/files/a/b", true),
        ("/files/{*rest}", "/files/", false),
        ("/café", "/caf%C3%A9", true),
    ] {
        assert_eq!(on_path(&format!("path = '{pattern}'"), path), [matches; 3], "{pattern} {path}");
    }
}

#[test]
fn a_parameter_has_one_value_however_it_is_spelled() {
    let rule = rule("path = ['/users/{id}', '/files/{*id}']");
    for path in ["/users/ab", "/users/%61b/", "//users/ab", "/x/../users/ab", "/files/ab"] {
        assert_eq!(rule.param(path, "id").as_deref(), Some("ab"), "{path}");
    }
}

#[test]
fn get_covers_head_and_no_other_method() {
    for (method, matches) in [("GET", true), ("HEAD", true), ("POST", false)] {
        assert_eq!(verdicts("method = 'get'", &request(method, "/", &[])), [matches; 3]);
    }
    assert_eq!(verdicts("method = 'HEAD'", &request("GET", "/", &[])), [false; 3]);
}

#[test]
fn hosts_ignore_case_port_and_a_last_dot() {
    let on_host = |keys, host| verdicts(keys, &request("GET", "/", &[("host", host)]));
    for host in ["api.example.com", "API.Example.com:8443", "api.example.com."] {
        assert_eq!(on_host("host = 'Api.Example.COM'", host), [true; 3], "{host}");
        assert_eq!(on_host("host = '*.example.com'", host), [true; 3], "{host}");
    }
    assert_eq!(on_host("host = '*.example.com'", "badexample.com"), [false; 3]);
    assert_eq!(on_host("host = '[::1]:81'", "[::1]:81"), [true; 3]);
    assert_eq!(on_host("host = 'localhost:81'", "localhost:82"), [false; 3]);
    let two_faced = request("GET", "http://a.test/", &[("host", "b.test")]);
    assert_eq!(verdicts("host = 'a.test'", &two_faced), [true, true, false]);
    assert_eq!(verdicts("host = 'b.test'", &two_faced), [true, false, false]);
}

#[test]
fn every_header_must_pass() {
    let keys = "headers = { X-Plan = ['free', 'trial'], x-user = true, x-staff = false }";
    let with = |headers| verdicts(keys, &request("GET", "/", headers))[0];
    assert!(with(&[("x-plan", "paid"), ("x-plan", "trial"), ("x-user", "")]));
    assert!(!with(&[("x-plan", "free")]));
    assert!(!with(&[("x-plan", "paid"), ("x-user", "a")]));
    assert!(!with(&[("x-plan", "free"), ("x-user", "a"), ("x-staff", "1")]));
}

#[test]
fn the_index_and_covers_agree_with_checking_each_rule() {
    const KEYS: [&[&str]; 4] = [
        &[
            "",
            "path = '/a'",
            "path = '/a/'",
            "path = ['/a/{x}', '/b']",
            "prefix = '/a'",
            "prefix = '/'",
            "path = '/{*r}'",
            "prefix = '/{x}/b'",
            "path = '/a/b'",
            "path = '/A/b'",
            "path = '/a/{x}b'",
        ],
        &["", "method = 'GET'", "method = ['HEAD', 'POST']"],
        &["", "host = 'a.test'", "host = ['*.test', 'c']"],
        &[
            "",
            "headers = { x = '1' }",
            "headers = { x = true, y = ['1', '2'] }",
            "headers = { y = false }",
        ],
    ];
    let mut random = fastrand::Rng::with_seed(6);
    let mut pick = |choices: &[&'static str]| choices[random.usize(..choices.len())];
    let rules: Vec<_> = (0..150).map(|_| rule(&KEYS.map(&mut pick).join("\n"))).collect();
    let matcher = Matcher::from_iter(rules.clone());
    let first_cover = |at: usize| Some((at, (0..at).find(|&id| rules[id].covers(&rules[at]))?));
    assert!(matcher.shadowed(|_| true).eq((0..150).filter_map(first_cover)));
    for _ in 0..300 {
        let path = pick(&[
            "/", "/a", "/a/", "/a/b", "/a/c/d", "/b", "/A/b", "/a/cb", "/a/cB", "/b/b/b", "/c/../a",
        ]);
        let host = ("host", pick(&["a.test", "b.test", "c"]));
        let headers = [host, (pick(&["x", "z"]), pick(&["1", "2"])), (pick(&["y", "z"]), "2")];
        let request = request(pick(&["GET", "HEAD", "POST"]), path, &headers);
        let expected: Vec<_> =
            (0..150).filter(|&at| rules[at].misses(&request).is_empty()).collect();
        assert_eq!(matcher.exactly(&request).collect::<Vec<_>>(), expected, "{request:?}");
        for wider in (0..150).filter(|at| !expected.contains(at)) {
            assert!(expected.iter().all(|&narrower| !rules[wider].covers(&rules[narrower])));
        }
    }
    assert!(rule("prefix = '/'").covers(&rule("method = 'GET'")));
    assert!(
        rule("path = '/a/{x}'; method = 'GET'").covers(&rule("path = '/a/b'; method = 'HEAD'"))
    );
}
