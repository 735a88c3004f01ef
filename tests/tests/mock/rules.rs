//! What rules match, and what they answer.

use serde_json::json;
use tower_weir::Mock;

use crate::support::{Folder, get, petstore_builder, post, send};

const LOGIN: &str = r#"
[[mock]]
name = "admin"
method = "POST"
path = "/login"
query = { v = 2, trace = "*" }
headers = { x-plan = "pro" }
json = { user = { name = "ada" }, roles = ["admin"] }
respond = { status = 201, json = { token = "t" } }

[[mock]]
path = "/logout"
json = '{"user": null}'
respond = { body = "bye" }
"#;

#[tokio::test]
async fn every_condition_counts_and_a_miss_names_the_one_that_failed() {
    let mock = Mock::from_rules(LOGIN).unwrap();
    let (line, pro) = ("POST /login?trace=&v=2", [("x-plan", "pro")]);
    let body = r#"{"user": {"name": "ada", "age": 36}, "roles": ["admin"]}"#;
    let reply = send(&mock, line, &pro, body).await;
    assert_eq!((reply.status, reply.json()), (201, json!({"token": "t"})));
    assert_eq!(post(&mock, "/logout", &json!({"user": null})).await.text, "bye");

    for (reply, words) in [
        (send(&mock, "PUT /login?trace=&v=2", &pro, body).await, "the method is not POST"),
        (send(&mock, "POST /logn?trace=&v=2", &pro, body).await, "the path is not /login"),
        (send(&mock, "POST /login?trace=&v=3", &pro, body).await, "the query parameter v"),
        (send(&mock, line, &[], body).await, "the header x-plan"),
        (send(&mock, line, &pro, &body.replace("ada", "bob")).await, "the body's user's name"),
        (send(&mock, line, &pro, "{").await, "the body is not JSON"),
    ] {
        reply.assert_problem(
            404,
            &format!("the nearest is POST /login (rule \"admin\"), but {words}"),
        );
    }
}

#[tokio::test]
async fn rules_lie_over_a_description() {
    let rules = "[[mock]]\npath = '/pets/13'\nrespond = { status = 410 }";
    let mock = petstore_builder().rules(rules).build().unwrap();
    assert_eq!(get(&mock, "/pets/13").await.status, 410);
    assert_eq!(get(&mock, "/pets/14").await.json()["id"], 14);
    assert_eq!(mock.routes()[..2], ["ANY /pets/13 (rule)", "GET /v1/pets"]);
}

#[tokio::test]
async fn a_sequence_stays_at_its_end_or_starts_again() {
    for (cycle, expected) in [(false, [503, 202, 200, 200, 200]), (true, [503, 202, 200, 503, 202])]
    {
        let rules = format!(
            "[[mock]]\ncycle = {cycle}\nrespond = [{{ status = 503 }}, {{ status = 202 }}, {{}}]"
        );
        let mock = Mock::from_rules(rules).unwrap();
        for status in expected {
            assert_eq!(get(&mock.clone(), "/").await.status, status);
        }
    }
}

#[tokio::test]
async fn an_answer_quotes_the_request() {
    let mock = Mock::from_rules(
        r#"
[[mock]]
path = "/users/{id}"
respond.headers = { location = "{{path}}/done?by={{header.x-who}}" }
respond.body = """{"id": {{path.id}}, "as": "{{ path.id }}", "q": {{query.q}}, "none": {{query.none}},
  "how": "{{method}} {{url}}", "tag": "{{json.tags[1]}}", "all": {"tags": {{json.tags}}}}"""
"#,
    )
    .unwrap();
    let reply =
        send(&mock, "POST /users/7?q=a+b", &[("x-who", "a&b")], r#"{"tags": ["x", "y"]}"#).await;
    let expected = json!({
        "id": 7, "as": "7", "q": "a b", "none": null,
        "how": "POST /users/7?q=a+b", "tag": "y", "all": {"tags": ["x", "y"]},
    });
    assert_eq!(reply.json(), expected);
    assert_eq!(reply.headers["content-type"], "application/json");
    assert_eq!(reply.headers["location"], "/users/7/done?by=a%26b");
}

#[tokio::test]
async fn quoted_text_stays_text() {
    let mock = Mock::from_rules(
        r#"
[[mock]]
path = "/json"
respond = { json = { a = "<{{json.t}}>" }, headers = { x-a = "{{json.t}}", set-cookie = "a={{json.t}}" } }
[[mock]]
path = "/bare"
respond = { body = '{"say \"": {{json.t}}, "raw": {{body}}}' }
[[mock]]
path = "/html"
respond = { body = "<p title='{{json.t}}'>", headers = { content-type = "text/html" } }
"#,
    )
    .unwrap();
    let text = "\\\", \"b\": 1}\r\nX-B: '; Path=/<script>{{method}}\0";
    let body = json!({"t": text});
    let reply = post(&mock, "/json", &body).await;
    assert_eq!(reply.json(), json!({"a": format!("<{text}>")}));
    assert!(reply.headers["x-a"].to_str().unwrap().contains("1}%0D%0AX-B"));
    assert!(!reply.headers["set-cookie"].to_str().unwrap().contains(';'));
    assert_eq!(
        post(&mock, "/bare", &body).await.json(),
        json!({"say \"": text, "raw": body.to_string()})
    );
    let html = post(&mock, "/html", &body).await.text;
    assert_eq!((html.matches('<').count(), html.matches('\'').count()), (1, 2), "{html}");
}

#[tokio::test]
async fn a_file_is_found_beside_its_rules() {
    let folder = Folder::new();
    folder.write("data/user.json", "\u{feff}{\"name\": \"{{query.name}}\"}");
    folder.write("page.html", "{{ user }}");
    let rules = "[[mock]]\npath = '/user'\nrespond = { file = 'data/user.json' }\n\
                 [[mock]]\nrespond = { file = 'page.html', quote = false }";
    let mock = Mock::open(folder.write("rules.toml", rules)).unwrap();
    assert_eq!(get(&mock, "/user?name=%22").await.json(), json!({"name": "\""}));
    let page = get(&mock, "/").await;
    assert_eq!(
        (&*page.text, page.headers["content-type"].as_bytes()),
        ("{{ user }}", &b"text/html; charset=utf-8"[..])
    );
}

#[test]
fn a_mistake_is_refused_with_its_line() {
    for (line, cause) in [
        ("respond = { body = '{{qeury.a}}' }", "start it with `query`"),
        ("respond = { body = '{{path.id}}' }", "needs `{id}` in the rule's `path`"),
        ("respond = { body = 'a', json = {} }", "only one of"),
        ("respond = { json = '{oops' }", "is not JSON"),
        ("respond = { json = '[1{{query.n}}]' }", "is not JSON"),
        (r#"respond = { json = '"\u000{{query.n}}"' }"#, "is not JSON"),
        ("respond = { file = 'missing.json' }", "missing.json cannot be read"),
        ("respond = { headers = { content-type = '{{body}}' } }", "cannot quote"),
        ("respond = { staus = 200 }", "did you mean `status`"),
        ("delay = '2s..1s'", "ends before it starts"),
        ("delay = 200", "needs a unit"),
        ("error_share = 10", "not between 0 and 1"),
        ("error = {}", "`error_share`"),
        ("drop_share = 0.6\nerror_share = 0.6", "over 100%"),
        ("queue = 5\ndelay = '1s'", "needs a `capacity`"),
    ] {
        let error = Mock::from_rules(format!("[[mock]]\n{line}")).unwrap_err().to_string();
        assert!(error.starts_with("policy:2:") && error.contains(cause), "{error}");
    }
    assert!(
        Mock::from_rules("[[mock]]\npath = '/'").unwrap_err().to_string().contains("does nothing")
    );
}

#[tokio::test]
async fn a_quoted_url_adds_nothing_to_a_header() {
    let rules =
        "[[mock]]\nrespond.headers = { set-cookie = 'a={{path}}; Secure', link = '<{{url}}>' }";
    let reply = get(&Mock::from_rules(rules).unwrap(), "/a%20b;Max-Age=0?c=1,2&d").await;
    assert_eq!(reply.headers["set-cookie"], "a=/a%20b%3BMax-Age=0; Secure");
    assert_eq!(reply.headers["link"], "</a%20b%3BMax-Age=0?c=1%2C2&d>");
}

#[tokio::test]
async fn a_lone_placeholder_is_text_unless_it_refers_to_json() {
    for (body, expected, media) in [
        ("{{query.name}}", "bob", "text/plain; charset=utf-8"),
        ("{{body}}", r#"{"a":"b"}"#, "text/plain; charset=utf-8"),
        ("{{json.a}}", r#""b""#, "application/json"),
    ] {
        let mock = Mock::from_rules(format!("[[mock]]\nrespond.body = '{body}'")).unwrap();
        let reply = post(&mock, "/?name=bob", &json!({"a": "b"})).await;
        assert_eq!(reply.text, expected);
        assert_eq!(reply.headers["content-type"], media);
    }
}

#[tokio::test]
async fn quoted_text_stays_in_its_csv_field_or_yaml_value() {
    let mock = |media: &str, body: &str| {
        let respond = format!("headers.content-type = '{media}', body = {body:?}");
        Mock::from_rules(format!("[[mock]]\nrespond = {{ {respond} }}"))
    };
    for (media, body, expected) in [
        ("text/csv", "{{method}},{{query.n}}\n", "GET,\"a\n'b\"\",1\"\n"),
        ("text/csv", "\"to {{query.n}}\",2", "\"to a\n'b\"\",1\",2"),
        ("text/yaml", "a: it's\nb: {{query.n}}", "a: it's\nb: \"a\\n'b\\\",1\""),
        ("text/yaml", "a: '\"'\nb: \"to {{query.n}}\"", "a: '\"'\nb: \"to a\\n'b\\\",1\""),
    ] {
        assert_eq!(get(&mock(media, body).unwrap(), "/?n=a%0A%27b%22,1").await.text, expected);
    }
    for (media, body) in [
        ("text/csv", "to {{query.n}},2"),
        ("text/yaml", "a: '{{query.n}}'"),
        ("text/yaml", "a: 'it''s, {{query.n}}, too'"),
        ("text/yaml", "a: to {{query.n}}"),
    ] {
        assert!(mock(media, body).unwrap_err().to_string().contains("in double quotes"), "{body}");
    }
}

#[tokio::test]
async fn quoted_text_adds_no_attribute_to_a_tag() {
    let body = r#"<!-- it's --><a title="> {{query.q}}" id={{query.q}}>{{query.q}}</a>"#;
    let rules =
        format!("[[mock]]\nrespond = {{ headers.content-type = 'text/html', body = {body:?} }}");
    let page = get(&Mock::from_rules(rules).unwrap(), "/?q=a+b%3Dc").await.text;
    assert_eq!(page, r#"<!-- it's --><a title="> a b=c" id=a&#32;b&#61;c>a b=c</a>"#);
}

#[tokio::test]
async fn a_number_in_a_query_keeps_its_point() {
    let rules = "[[mock]]\nquery = { api-version = 1.0, step = 0.00001 }\nrespond = {}";
    let mock = Mock::from_rules(rules).unwrap();
    assert_eq!(get(&mock, "/?api-version=1.0&step=0.00001").await.status, 200);
}

#[tokio::test]
async fn a_rule_may_name_the_origin_that_is_allowed() {
    let rules = "[[mock]]\nrespond.headers.access-control-allow-origin = 'http://other.test'";
    let origin = [("origin", "http://page.test")];
    let reply = send(&Mock::from_rules(rules).unwrap(), "GET /", &origin, "").await;
    assert_eq!(reply.headers["access-control-allow-origin"], "http://other.test");
}

#[tokio::test]
async fn a_long_number_is_matched_and_quoted_exactly() {
    let mock = Mock::from_rules(
        r#"
        [[mock]]
        path = "/{id}"
        json = '{"id": 25000000000000000001}'
        respond.body = '[{{json.id}}, {{path.id}}]'
    "#,
    )
    .unwrap();
    let path = "POST /99000000000000000009";
    let reply = send(&mock, path, &[], r#"{"id": 25000000000000000001}"#).await;
    assert_eq!(reply.text, "[25000000000000000001, 99000000000000000009]");
    assert_eq!(send(&mock, path, &[], r#"{"id": 2.5000000000000000001e19}"#).await.status, 200);
    assert_eq!(send(&mock, path, &[], r#"{"id": 25000000000000000002}"#).await.status, 404);
}

#[tokio::test]
async fn a_list_of_header_values_is_one_field_each() {
    let rules = "[[mock]]\nrespond.headers = { set-cookie = ['a=1', 'b={{query.b}}'], x-v = 1.5 }";
    let reply = get(&Mock::from_rules(rules).unwrap(), "/?b=2").await;
    assert_eq!(Vec::from_iter(reply.headers.get_all("set-cookie")), ["a=1", "b=2"]);
    assert_eq!(reply.headers["x-v"], "1.5");
}

#[tokio::test]
async fn each_resource_has_its_own_sequence_until_a_reset() {
    let rules = "[[mock]]\npath = '/jobs/{id}'\nrespond = [{ status = 202 }, { status = 200 }]";
    let mock = Mock::from_rules(rules).unwrap();
    for (path, status) in [("/jobs/1", 202), ("/jobs/1?a", 200), ("/jobs/2", 202), ("/jobs/2", 200)]
    {
        assert_eq!(get(&mock, path).await.status, status, "{path}");
    }
    mock.reset();
    assert_eq!(get(&mock, "/jobs/1").await.status, 202);
}
