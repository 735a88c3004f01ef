//! The recent calls, and the reset.

use std::time::Duration;

use serde_json::json;
use tower_weir::Mock;

use crate::support::{get, petstore, petstore_builder, post, send};

#[tokio::test]
async fn calls_are_listed_filtered_and_reset_over_http() {
    let mock = petstore_builder().control_paths(true).stateful(true).build().unwrap();
    post(&mock, "/pets", &json!({"name": "Rex"})).await;
    get(&mock, "/pets/1").await;
    get(&mock, "/pats?a=1").await;
    let calls = get(&mock, "/__weir/requests").await.json();
    assert_eq!(
        calls[0],
        json!({"method": "POST", "path": "/pets", "query": "", "body": {"name": "Rex"}, "status": 201,
            "headers": {"content-type": "application/json"}, "mismatch": null})
    );
    assert!(calls[2]["mismatch"].as_str().unwrap().contains("the nearest is GET /v1/pets"));
    for (filter, count) in
        [("", 3), ("method=get", 2), ("path=/pets/%7Bid%7D", 1), ("prefix=/pets&status=200", 1)]
    {
        let calls = get(&mock, &format!("/__weir/requests?{filter}")).await.json();
        assert_eq!(calls.as_array().unwrap().len(), count, "{filter}");
    }
    get(&mock, "/__weir/requests?verb=GET").await.assert_problem(400, "`verb` is no filter");
    assert_eq!(get(&mock, "/__weir/reset").await.status, 405);
    assert_eq!(send(&mock, "POST /__weir/reset", &[], "").await.status, 204);
    assert_eq!(get(&mock, "/__weir/requests").await.text, "[]");
    assert_eq!(get(&mock, "/pets/1").await.status, 404);
    assert_eq!(get(&petstore(), "/__weir/requests").await.status, 404);
}

#[tokio::test]
async fn credentials_are_masked_and_the_rest_is_kept() {
    let mock = Mock::from_rules("[[mock]]\nrespond.status = 200").unwrap();
    let part = |name, value| {
        format!("--b\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{value}\r\n")
    };
    let bodies = [
        ("application/json", r#"{"note": "kept", "user": [{"newPassword": "hush"}]}"#.to_owned()),
        ("application/json", r#"{"note": "kept", "password": "hush"#.to_owned()),
        ("application/x-www-form-urlencoded", "client_secret=hush&note=kept".to_owned()),
        (
            "multipart/form-data; boundary=b",
            part("password", "hush") + &part("note", "kept") + "--b--",
        ),
        ("application/xml", "<a><note>kept</note><token>hush</token></a>".to_owned()),
    ];
    for (media_type, body) in bodies {
        let headers = [
            ("content-type", media_type),
            ("authorization", "Bearer hush"),
            ("cookie", "id=hush"),
            ("x-api-key", "hush"),
            ("idempotency-key", "kept"),
        ];
        send(&mock, "POST /?access_token=hush&key=hush&pageToken=kept", &headers, &body).await;
        let call = mock.calls().pop().unwrap();
        assert!(!format!("{call:?}").contains("hush") && call.body.contains("kept"), "{call:?}");
        assert_eq!(call.query, "access_token=***&key=***&pageToken=kept");
        assert_eq!(call.headers["idempotency-key"], "kept");
    }
}

#[tokio::test]
async fn only_the_latest_calls_are_kept() {
    let mock = Mock::from_rules("[[mock]]\nrespond.status = 200").unwrap();
    for number in 0..1005 {
        get(&mock, &format!("/{number}")).await;
    }
    let calls = mock.calls();
    assert_eq!((calls.len(), &*calls[0].path), (1000, "/5"));
    for _ in 0..20 {
        send(&mock, "POST /", &[], &"a".repeat(1 << 20)).await;
    }
    assert_eq!(mock.calls().len(), 15);
}

#[tokio::test(start_paused = true)]
async fn a_call_is_recorded_even_if_its_caller_leaves() {
    let mock = Mock::from_rules("[[mock]]\ndelay = '5s'\nrespond.status = 200").unwrap();
    tokio::time::timeout(Duration::from_secs(1), get(&mock, "/slow")).await.unwrap_err();
    let call = mock.calls().pop().unwrap();
    assert_eq!((&*call.path, call.status), ("/slow", None));
}
